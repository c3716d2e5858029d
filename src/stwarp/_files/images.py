"""PNG, JPEG, TIFF and OME-TIFF files."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import tifffile

from stwarp._files.writing import PathName

MOST_VALUES = 4_000_000_000

_UM_PER = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "\\u00B5m": 1.0, "micron": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_UM_PER_TIFF_UNIT = {2: 25_400.0, 3: 1e4, 4: 1e3, 5: 1.0}
_COARSEST_SCAN = 20.0  # µm; coarser resolution tags are a program's default for printing, not a measurement


@dataclass(frozen=True)
class Pixels:
    """`reduction` is full-resolution pixels for each of these and `um` the size of the former, along (x, y)."""

    array: np.ndarray
    reduction: tuple[float, float] = (1.0, 1.0)
    um: tuple[float, float] | None = None


def read_pixels(path: PathName, side: int | None) -> Pixels:
    """The image as (y, x[, channel]). Of a pyramid, the smallest level whose longer side has `side` pixels."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no image at {path}.")
    try:
        if Path(path).suffix.lower() in (".tif", ".tiff", ".btf", ".svs", ".qptiff"):
            return _read_tiff(path, side)
        with PIL.Image.open(path) as image:
            is_plain = image.mode in ("L", "RGB", "RGBA", "I", "F") or image.mode.startswith("I;16")
            return Pixels(
                np.asarray(image if is_plain else image.convert("RGBA" if image.has_transparency_data else "RGB"))
            )
    except (OSError, ValueError, IndexError, RuntimeError, PIL.Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as an image: {error}") from error


def _read_tiff(path: PathName, side: int | None) -> Pixels:
    with tifffile.TiffFile(path) as file:
        levels = file.series[0].levels
        sizes = [tuple(level.shape[level.axes.index(axis)] for axis in "XY") for level in levels]
        chosen = max((i for i, size in enumerate(sizes) if side and max(size) >= side), default=0)
        level, page = levels[chosen], file.pages.first
        if level.size > MOST_VALUES:
            raise ValueError(f"it holds {level.size:,} values and at most {MOST_VALUES:,} are read; save a pyramid")
        array, axes = level.asarray(), level.axes
        if "Z" in axes:
            array, axes = array.max(axis=axes.index("Z")), axes.replace("Z", "")
        array = np.moveaxis(array, (axes.index("Y"), axes.index("X")), (0, 1))
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
            array = page.colormap.T[array]
        array = array.reshape(*array.shape[:2], -1) if array.ndim > 3 else array
        reduction = sizes[0][0] / sizes[chosen][0], sizes[0][1] / sizes[chosen][1]
        return Pixels(array, reduction, _pixel_size(file))


def _pixel_size(file: tifffile.TiffFile) -> tuple[float, float] | None:
    if file.ome_metadata:
        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
        if pixels is not None and "PhysicalSizeX" in pixels.attrib:
            x, y = (
                float(pixels.get(f"PhysicalSize{axis}", pixels.attrib["PhysicalSizeX"]))
                * _UM_PER.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), np.nan)
                for axis in "XY"
            )
            return (x, y) if x > 0 and y > 0 else None
    page = file.pages.first
    if "XResolution" not in page.tags or not all(page.resolution):
        return None
    stated = _UM_PER.get((file.imagej_metadata or {}).get("unit", ""))
    um = stated or _UM_PER_TIFF_UNIT.get(page.resolutionunit, np.inf)
    x, y = (um / resolution for resolution in page.resolution)
    return (x, y) if stated or x < _COARSEST_SCAN else None
