"""NRRD, NIfTI and TIFF volumes."""

import zlib
from collections.abc import Sequence
from math import prod
from pathlib import Path

import nrrd
import numpy as np
import tifffile

from stwarp._extras import require
from stwarp._files.images import MOST_VALUES
from stwarp._files.writing import PathName, whole_or_nothing

_UM_PER = {"meter": 1e6, "m": 1e6, "mm": 1e3, "micron": 1.0, "microns": 1.0, "um": 1.0, "unknown": 1e3}
_AXIS_OF = {letter: axis for axis, letters in enumerate(("PA", "IS", "RL")) for letter in letters}


def read_volume(
    path: PathName, spacing: float | tuple[float, float, float] | None, orientation: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The array along (AP, DV, ML), and its spacing in µm. `spacing` and `orientation` override the file's."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no volume at {path}.")
    name = Path(path).name.lower()
    try:
        if name.endswith((".nrrd", ".nhdr")):
            array, stated, points = *_read_nrrd(path), "PIR"
        elif name.endswith((".nii", ".nii.gz")):
            array, stated, points = _read_nifti(path)
        elif name.endswith((".tif", ".tiff")):
            with tifffile.TiffFile(path) as file:
                _require_size(file.series[0].shape)
                array, stated, points = file.asarray(), None, "PIR"
        else:
            raise ValueError("only .nrrd, .nii, .nii.gz and .tif files are read")
    except (nrrd.NRRDError, zlib.error, OSError, EOFError, ValueError, KeyError, StopIteration) as error:
        raise ValueError(f"{path} cannot be read as a volume: {error}") from error
    if array.ndim != 3:
        raise ValueError(f"{path} has shape {array.shape}, which is not that of a volume.")
    if spacing is None and stated is None:
        raise ValueError(f"{path} does not state its voxel size. Pass `spacing` in µm.")
    return reoriented(
        array, np.broadcast_to(np.asarray(stated if spacing is None else spacing, float), 3), orientation or points
    )


def _require_size(shape: Sequence[int]) -> None:
    if prod(map(int, shape)) > MOST_VALUES:
        raise ValueError(
            f"it has {prod(map(int, shape)):,} voxels, and the limit is {MOST_VALUES:,}; take a coarser one"
        )


def reoriented(array: np.ndarray, spacing: np.ndarray, points: str) -> tuple[np.ndarray, np.ndarray]:
    """Turn an array whose axes point as the three letters say, such as "RAS", so that they point "PIR"."""
    axes = [_AXIS_OF.get(letter, -1) for letter in points.upper()]
    if sorted(axes) != [0, 1, 2]:
        raise ValueError(f"`orientation` needs one letter each of A or P, S or I, and L or R, not {points!r}.")
    backwards = tuple(axis for axis, letter in enumerate(points.upper()) if letter in "ASL")
    order = np.argsort(axes).tolist()
    return np.flip(array, backwards).transpose(order), spacing[order]


def _read_nrrd(path: PathName) -> tuple[np.ndarray, np.ndarray | None]:
    _require_size(nrrd.read_header(str(path))["sizes"])
    # The header's orientation is not used: it is wrong in Allen's own files.
    array, header = nrrd.read(str(path))
    directions, units = header.get("space directions"), header.get("space units") or header.get("units") or ["um"]
    spacing = header.get("spacings") if directions is None else np.linalg.norm(directions, axis=1)
    return array, None if spacing is None else spacing * _UM_PER.get(units[0], 1.0)


def _read_nifti(path: PathName) -> tuple[np.ndarray, np.ndarray, str]:
    nibabel = require("nibabel", "nifti")
    try:
        image = nibabel.load(path)
    except nibabel.filebasedimages.ImageFileError as error:
        raise ValueError(str(error)) from error
    _require_size(image.shape)
    spacing = np.array(image.header.get_zooms()[:3], float) * _UM_PER[image.header.get_xyzt_units()[0]]
    return np.asanyarray(image.dataobj).squeeze(), spacing.round(3), "".join(nibabel.aff2axcodes(image.affine))


def write_vector_field(
    path: PathName, vectors: np.ndarray, spacing: tuple[float, ...], origin: tuple[float, ...]
) -> None:
    """(y, x, component) as NRRD. Three components make it a volume of one plane, at z = 0."""
    if Path(path).suffix.lower() != ".nrrd":
        raise ValueError(f"A displacement field is written as .nrrd, not as {path}.")
    ndim = vectors.shape[2]
    header = {
        "kinds": ["vector", *["domain"] * ndim],
        "space dimension": ndim,
        "space directions": np.vstack([np.full(ndim, np.nan), np.diag((*spacing, 1.0)[:ndim])]),
        "space origin": np.array((*origin, 0.0)[:ndim]),
    }
    with whole_or_nothing(path) as draft:
        nrrd.write(str(draft), vectors.T if ndim == 2 else vectors.T[..., None], header, compression_level=1)
