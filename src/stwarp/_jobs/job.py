"""One file of a cohort: where its result goes, whether it is already done, and the work itself."""

import inspect
import json
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os.path import commonpath
from pathlib import Path
from typing import Any

import numpy as np
from dask.base import tokenize

from stwarp import get, tl
from stwarp._adapters import documents
from stwarp._adapters.cells import as_cells
from stwarp._adapters.documents import format_of, read_section, spots_on_tissue, stem_of
from stwarp._adapters.sides import Side, is_spatialdata
from stwarp._atlas.atlas import Atlas
from stwarp._errors import AlignmentError, message_of
from stwarp._files.writing import whole_or_nothing
from stwarp._register import register
from stwarp._register_atlas import register_atlas
from stwarp._values.image import Image
from stwarp._values.transform import Transform

STATUS_SUFFIX = ".status.json"

Status = dict[str, Any]


def aligner_for(target: Any) -> Callable[..., Any]:
    return tl.align_stack if target is None else tl.align_atlas if isinstance(target, Atlas) else tl.align


@dataclass(frozen=True)
class Job:
    """`signature` stands for the input, the target and the options."""

    name: str
    path: Path
    output: Path
    options: Mapping[str, Any]
    signature: str

    @property
    def status_file(self) -> Path:
        return self.output.with_name(self.name + STATUS_SUFFIX)

    def earlier_status(self) -> Status | None:
        status = json.loads(self.status_file.read_bytes()) if self.status_file.exists() else {}
        is_settled = status.get("status") == "refused" or (status.get("status") == "done" and self.output.exists())
        return status if is_settled and status["signature"] == self.signature else None

    def conclude(self, status: str, message: str = "", fits: Sequence[Transform] = (), seconds: float = 0.0) -> Status:
        strengths = [fit.quality.strength for fit in fits if fit.quality.strength is not None]
        row = {
            "status": status,
            "message": message,
            "input": str(self.path),
            "output": self.output.name if status == "done" else None,
            "sections": len(fits),
            "sections_refused": sum(bool(fit.quality.refused) for fit in fits),
            "strength": min(strengths, default=None),
            "seconds": seconds,
            "signature": self.signature,
        }
        with whole_or_nothing(self.status_file) as draft:
            draft.write_text(json.dumps(row, indent=1))
        return row

    def _fit_and_save(self, target: Any) -> list[Transform]:
        data, options = as_cells(read_section(self.path)), dict(self.options)
        if isinstance(data, Image):
            if target is None:
                raise ValueError("One image is not a stack.")
            is_atlas = isinstance(target, Atlas)
            fit = register_atlas([data], target, **options)[0] if is_atlas else register(data, target, **options)
            fit.save(self.output)
            return [fit]
        function, mask = aligner_for(target), spots_on_tissue(data)
        options.setdefault("mask", (mask, spots_on_tissue(target)) if function is tl.align else mask)
        function(data, *[target] * (target is not None), **options)
        key = options.get("key_added", inspect.signature(function).parameters["key_added"].default)
        documents.write_cells_to(self.output, data, key, None, with_names=True)
        return list(get.transforms(data, key, check=False).values())

    def run(self, target: Any) -> Status:
        # Written first, so that a later run knows the result's file for its own however this one ends.
        self.conclude("failed", "The fit was interrupted.")
        began = time.perf_counter()
        try:
            fits = self._fit_and_save(target)
        except Exception as error:
            status = "refused" if isinstance(error, AlignmentError) else "failed"
            return self.conclude(status, message_of(error), seconds=time.perf_counter() - began)
        return self.conclude("done", fits=fits, seconds=time.perf_counter() - began)


def _names(paths: Sequence[Path]) -> list[str]:
    """Vendors give every sample's file the same name, so folders tell those apart."""
    names = [stem_of(path) for path in paths]
    if len({name.lower() for name in names}) < len(names):
        root = commonpath([path.parent for path in paths])
        names = ["_".join((*path.parent.relative_to(root).parts, stem_of(path))) for path in paths]
    if twice := [name for name, count in Counter(name.lower() for name in names).items() if count > 1]:
        raise ValueError(f"Two files would both be saved as {twice[0]!r}. Rename one.")
    return names


def _stamp(path: Path) -> list[tuple[int, int]]:
    files = sorted(path.rglob("*")) if path.is_dir() else [path] * path.exists()
    return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]


def _likeness(target: Any) -> Any:
    """Enough of a target to tell it from another."""
    if isinstance(target, Atlas):
        return target.name, target.spacing, target.reference[::4, ::4, ::4], target.annotation[::8, ::8, ::8]
    if isinstance(target, Image):
        return target.spacing, target.origin, target.array[::8, ::8]
    if hasattr(target, "obsm"):
        return target.shape, [np.asarray(target.obsm[key]).tobytes() for key in sorted(target.obsm) if "spatial" in key]
    return repr(target) if target is None or is_spatialdata(target) else Side(target, "the reference").xy.tobytes()


def planned_jobs(
    paths: list[Path], target: Any, out: Path, options: Mapping[str, Any], inputs: list[Path]
) -> list[Job]:
    """Makes `out`. Raises if an option is unknown, or if a result would replace a file that no earlier run wrote."""
    inspect.signature(aligner_for(target)).bind_partial(**options)
    if not paths:
        raise ValueError("There are no files to fit.")
    paths, out = [path.resolve() for path in paths], out.resolve()
    shared, taken, jobs = tokenize(_likeness(target), dict(options)), {*paths, *map(Path.resolve, inputs)}, []
    for name, path in zip(_names(paths), paths, strict=True):
        output = out / (name + {"image": ".npz", "zarr": ".zarr"}.get(format_of(path), ".h5ad"))
        job = Job(name, path, output, options, tokenize(shared, str(path), _stamp(path)))
        if not taken.isdisjoint((output, *output.parents)) or (output.exists() and not job.status_file.exists()):
            raise FileExistsError(f"{output} is an input, or was not written by an earlier run. Choose another folder.")
        jobs.append(job)
    out.mkdir(parents=True, exist_ok=True)
    return jobs
