"""The stored form of transforms: nested dicts of arrays, numbers and text, as `uns` and .npz files both hold.

Sections fitted together share steps, so steps are kept in one pool and each fit lists those it uses.
"""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from stwarp._core.grid import Grid
from stwarp._files.writing import PathName, whole_or_nothing
from stwarp._values.quality import Quality
from stwarp._values.steps import Flow, Footprint, Linear, Step

FORMAT = 1

Parts = tuple[tuple[Step, ...], Quality, Footprint | None, Footprint | None]
Record = Mapping[str, Any]

_TISSUES = ("source_tissue", "target_tissue")


def encode(fits: Sequence[Parts]) -> dict[str, Any]:
    pool = {step: index for index, step in enumerate(dict.fromkeys(s for fit in fits for s in fit[0]))}

    def encoded(fit: Parts) -> dict[str, Any]:
        steps, quality, *tissues = fit
        entry = {"steps": np.array([pool[step] for step in steps]), "quality": json.dumps(asdict(quality))}
        return entry | {name: asdict(tissue) for name, tissue in zip(_TISSUES, tissues, strict=True) if tissue}

    return {
        "format": FORMAT,
        "steps": {str(index): _encode_step(step) for step, index in pool.items()},
        "fits": {str(index): encoded(fit) for index, fit in enumerate(fits)},
    }


def _encode_step(step: Step) -> dict[str, np.ndarray]:
    if isinstance(step, Linear):
        return {"matrix": step.matrix.copy()}
    return {
        "velocity": step.velocity.copy(),
        "origin": np.array(step.grid.origin),
        "spacing": np.array(step.grid.spacing),
    }


def _decode_step(entry: Record) -> Step:
    if "matrix" in entry:
        return Linear(np.array(entry["matrix"], float))
    velocity = np.array(entry["velocity"], np.float32)
    origin, spacing = (tuple(np.asarray(entry[name], float).tolist()) for name in ("origin", "spacing"))
    return Flow(velocity, Grid(origin, spacing, velocity.shape[:1:-1]))


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value


def decode(record: Record, index: int, where: str) -> Parts:
    try:
        if int(record["format"]) > FORMAT:
            raise ValueError(
                f"{where} is in format {record['format']}, which a newer stwarp wrote. Upgrade to read it."
            )
        fit = record["fits"][str(index)]
        steps = tuple(_decode_step(record["steps"][str(number)]) for number in fit["steps"])
        quality = Quality(**{name: _tupled(value) for name, value in json.loads(str(fit["quality"])).items()})
        source, target = (
            Footprint(np.array(fit[name]["cover"]), np.array(fit[name]["to_pixels"])) if name in fit else None
            for name in _TISSUES
        )
    except (KeyError, TypeError) as error:
        raise ValueError(f"{where} does not hold a whole stwarp transform: {error} is missing.") from error
    return steps, quality, source, target


def _flattened(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


def save(record: Record, path: PathName) -> None:
    with whole_or_nothing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **dict(_flattened(record)))


def load(path: PathName) -> Record:
    record: dict[str, Any] = {}
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            for key in arrays.files:
                *parents, name = key.split("/")
                branch = record
                for parent in parents:
                    branch = branch.setdefault(parent, {})
                branch[name] = arrays[key]
    except (zipfile.BadZipFile, ValueError) as error:
        raise ValueError(f"{path} is not a saved stwarp transform, or is cut off.") from error
    return record
