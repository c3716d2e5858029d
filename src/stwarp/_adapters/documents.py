"""Any file that users bring, as the object that the functions take; and results as the file that they ask for."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import anndata
import numpy as np
import pandas as pd
import zarr
from anndata import AnnData

from stwarp._adapters.carrying import position_names
from stwarp._adapters.sides import is_spatialdata
from stwarp._adapters.stored import find_cells
from stwarp._extras import require
from stwarp._files.cell_tables import TABLE_SUFFIXES, read_cells, table_suffix, write_cells
from stwarp._files.images import PLAIN_SUFFIXES, TIFF_SUFFIXES
from stwarp._files.polygons import POLYGON_SUFFIXES, read_features
from stwarp._files.writing import PathName, whole_or_nothing
from stwarp._values import record
from stwarp._values.image import Image
from stwarp._values.transform import Transform

Format = Literal["table", "image", "polygons", "h5ad", "zarr", "fit"]

_SUFFIXES: dict[Format, tuple[str, ...]] = {
    "table": TABLE_SUFFIXES,
    "image": TIFF_SUFFIXES + PLAIN_SUFFIXES,
    "polygons": POLYGON_SUFFIXES,
    "h5ad": (".h5ad",),
    "zarr": (".zarr",),
    "fit": (".npz",),
}


def format_of(path: PathName) -> Format:
    suffix = table_suffix(path) if table_suffix(path) in TABLE_SUFFIXES else Path(path).suffix.lower()
    for name, suffixes in _SUFFIXES.items():
        if suffix in suffixes:
            return name
    known = ", ".join(suffix for suffixes in _SUFFIXES.values() for suffix in suffixes)
    raise ValueError(f"The name {path} does not say what kind of file it is. It must end in one of {known}.")


def stem_of(path: PathName) -> str:
    name = Path(path).name
    return Path(name[:-3] if name.lower().endswith(".gz") else name).stem


def read(path: PathName) -> Any:
    """An AnnData or SpatialData object, an image at full resolution, a table, or GeoJSON features."""
    kind = format_of(path)
    if not Path(path).exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if kind == "fit":
        raise ValueError(f"{path} holds a fit, and a section is needed here.")
    if kind in ("table", "polygons", "image"):
        return {"table": read_cells, "polygons": read_features, "image": _whole_image}[kind](path)
    try:
        if kind == "h5ad":
            return anndata.read_h5ad(path)
        if "obs" in zarr.open_group(str(path), mode="r", use_consolidated=False):
            return anndata.read_zarr(path)
        return require("spatialdata", "spatialdata").read_zarr(path)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as {kind}, or is cut off: {error}") from error


def _whole_image(path: PathName) -> Image:
    return Image.read(path, side=None)


def read_section(path: PathName) -> Any:
    """As `read`, but of a pyramid only as much as a fit needs."""
    if format_of(path) == "polygons":
        raise ValueError(f"{path} holds polygons, which cannot be fitted. Fit their section, and apply that to them.")
    return Image.read(path) if format_of(path) == "image" else read(path)


def spots_on_tissue(data: Any) -> str | None:
    """Visium's list of spots also has those that lie on glass."""
    columns = data.obs if isinstance(data, AnnData) else data if isinstance(data, pd.DataFrame) else ()
    return "in_tissue" if "in_tissue" in columns else None


def _flat(data: Any, key: str | None, table_key: str | None, with_names: bool) -> pd.DataFrame:
    stored = find_cells(data, key, table_key)
    table, key = stored.table, stored.key
    positions = np.asarray(table.obsm.get(f"{key}_3d", table.obsm[key]))
    names = position_names(key, positions.shape[1], is_atlas=table.obsm[key].shape[1] == 3)
    flat = stored.cells.columns.assign(**dict(zip(names, positions.T, strict=True)))
    if with_names and flat.index.name not in flat:
        return flat.rename_axis(flat.index.name or "obs_names").reset_index()
    flat.index = pd.RangeIndex(len(flat))  # or Arrow, in probing a column, would hash every name
    return flat


def write_cells_to(path: PathName, data: Any, key: str | None, table_key: str | None, with_names: bool) -> None:
    """An AnnData or SpatialData object with a fit under `key`. A table gets the cells' names if `with_names`."""
    kind = format_of(path)
    if kind == "table":
        write_cells(path, [_flat(data, key, table_key, with_names)])
        return
    with whole_or_nothing(path) as draft:
        if is_spatialdata(data) and kind == "zarr":
            data.write(draft)
        else:
            table = find_cells(data, key, table_key).table if is_spatialdata(data) else data
            table.write_zarr(draft) if kind == "zarr" else table.write_h5ad(draft)


def write_fits(path: PathName, fits: Mapping[str, Transform]) -> None:
    record.save(record.encode([fit._parts for fit in fits.values()], list(fits) if len(fits) > 1 else None), path)


def read_fits(path: PathName) -> dict[str, Transform]:
    entry = record.load(path)
    names, fit_at = record.library_ids(entry) or ["section"], record.Reader(entry, str(path))
    return {name: Transform(*fit_at(index)) for index, name in enumerate(names)}


def require_new(outputs: Iterable[Path], inputs: Iterable[Path], overwrite: bool) -> None:
    """Raise unless every output may be written. An input is never written over, nor is anything within one."""
    taken = [path.resolve() for path in inputs]
    for output in outputs:
        place = output.resolve()
        for other in taken:
            is_same = place.exists() and other.exists() and place.samefile(other)
            if is_same or place.is_relative_to(other) or other.is_relative_to(place):
                raise ValueError(
                    f"{output} would be written over or into {other}, which is in use. Choose another name."
                )
        if output.exists() and not overwrite:
            raise FileExistsError(f"{output} exists. Choose another name, or pass --overwrite.")
        if output.is_dir() and not any((output / name).exists() for name in (".zgroup", "zarr.json")):
            raise FileExistsError(f"{output} is a folder that holds no zarr store. Choose another name.")
        if not output.parent.is_dir():
            raise FileNotFoundError(f"The folder {output.parent} does not exist.")
        taken.append(place)
