"""The stored form of transforms: nested dicts of arrays, numbers and text, as `uns` and .npz files both hold.

Sections fitted together share steps, so steps are kept in one pool and each fit lists those it uses.
"""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from stwarp._core.grid import Grid
from stwarp._files.writing import PathName, whole_or_nothing
from stwarp._values.quality import Quality
from stwarp._values.steps import Flow, Footprint, Linear, Step
from stwarp._values.trace import Trace

FORMAT = 1
CONCAT_ADVICE = "anndata.concat cannot merge fits: read each from its own object, or concatenate first and then fit."

Record = Mapping[str, Any]


class Parts(NamedTuple):
    steps: tuple[Step, ...]
    quality: Quality
    source_tissue: Footprint | None
    target_tissue: Footprint | None
    trace: Trace | None


_OPTIONAL = {"source_tissue": Footprint, "target_tissue": Footprint, "trace": Trace}


def is_record(entry: object) -> bool:
    return isinstance(entry, Mapping) and "format" in entry and ("fits" in entry or "spatial_key" in entry)


def encode(fits: Sequence[Parts], library_ids: Sequence[str] | None = None) -> dict[str, Any]:
    pool = {step: index for index, step in enumerate(dict.fromkeys(s for fit in fits for s in fit.steps))}
    steps = {str(index): _encode_step(step) for step, index in pool.items()}

    def encoded(fit: Parts) -> dict[str, Any]:
        entry = {"steps": np.array([pool[step] for step in fit.steps]), "quality": json.dumps(asdict(fit.quality))}
        entry |= {name: asdict(getattr(fit, name)) for name in _OPTIONAL if getattr(fit, name)}
        return entry | {"checksum": _checksum(entry, steps)}

    record = {"format": FORMAT, "steps": steps, "fits": {str(index): encoded(fit) for index, fit in enumerate(fits)}}
    # Names are values and not keys, because a key cannot hold "/".
    return record if library_ids is None else record | {"library_ids": np.array(library_ids, object)}


def _checksum(fit: Record, steps: Record) -> int:
    """Of everything that one fit uses, in a form that no file format changes."""
    used = {"fit": fit, "steps": {str(number): steps[str(number)] for number in fit["steps"]}}
    total = 0
    for path, value in sorted(_flattened(used), key=lambda leaf: leaf[0]):
        if path != "fit/checksum":
            data = str(value).encode() if path == "fit/quality" else np.asarray(value, "<f8").tobytes()
            total = zlib.crc32(data, zlib.crc32(path.encode(), total))
    return total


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


def library_ids(record: Record) -> list[str] | None:
    return [str(name) for name in record["library_ids"]] if "library_ids" in record else None


def index_of(record: Record, library_id: object) -> int:
    """The number of a section's fit. A lone one may go unnamed."""
    names = library_ids(record)
    if names is None and library_id is not None:
        raise KeyError(f"This fit is of one section, so it has no `library_id` {library_id!r}.")
    if names is None or (library_id is None and len(names) == 1):
        return 0
    if library_id is None or str(library_id) not in names:
        raise KeyError(f"Name a section with `library_id`: one of {names}, not {library_id!r}.")
    return names.index(str(library_id))


class Reader:
    """Decodes the fits of a record, which messages call `where`. A step that they share is decoded once."""

    def __init__(self, record: Record, where: str) -> None:
        self.record, self.where = record, where
        self._step = cache(lambda number: _decode_step(record["steps"][str(number)]))

    def __call__(self, index: int) -> Parts:
        record, where = self.record, self.where
        damaged = f"{where} does not hold a whole stwarp transform: {{}}. {CONCAT_ADVICE}"
        try:
            if int(record["format"]) > FORMAT:
                raise ValueError(
                    f"{where} is in format {record['format']}, which a newer stwarp wrote. Upgrade to read it."
                )
            fit = record["fits"][str(index)]
            if int(fit["checksum"]) != _checksum(fit, record["steps"]):
                raise ValueError(damaged.format("parts of it have been changed or dropped"))
        except (KeyError, TypeError) as error:
            raise ValueError(damaged.format(f"{error} is missing")) from error
        quality = Quality(**{name: _tupled(value) for name, value in json.loads(str(fit["quality"])).items()})
        source, target, trace = (
            kind(**{key: np.array(value)[()] for key, value in fit[name].items()}) if name in fit else None
            for name, kind in _OPTIONAL.items()
        )
        return Parts(tuple(map(self._step, fit["steps"])), quality, source, target, trace)


def _flattened(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


def save(record: Record, path: PathName) -> None:
    with whole_or_nothing(path) as draft, draft.open("wb") as file:
        leaves: dict[str, Any] = {
            key: np.array(value, str) if key == "library_ids" else value for key, value in _flattened(record)
        }
        np.savez_compressed(file, **leaves)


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
    except (zipfile.BadZipFile, zlib.error, ValueError) as error:
        raise ValueError(f"{path} is not a saved stwarp transform, or is cut off.") from error
    return record
