from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from stwarp._files.images import read_pixels
from stwarp._files.writing import PathName
from stwarp._values.settings import require_positive
from stwarp._values.steps import Linear

_MOST_CHANNELS = 200


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Image:
    """Pixels, and where they lie. The centre of row `i`, column `j` is at `origin + (j, i) * spacing`.

    Parameters
    ----------
    array
        (y, x) or (y, x, channel), of any number type. It is not copied.
    spacing
        The size of a pixel, as one number or as (x, y).
    origin
        The (x, y) of the first pixel's centre.
    um_per_unit
        The size in µm of the unit that `spacing` and `origin` are in, if it is known.
    """

    array: np.ndarray
    spacing: tuple[float, float]
    origin: tuple[float, float]
    um_per_unit: float | None

    def __init__(
        self,
        array: ArrayLike,
        spacing: float | tuple[float, float] = 1.0,
        origin: tuple[float, float] = (0.0, 0.0),
        *,
        um_per_unit: float | None = None,
    ) -> None:
        pixels = np.asarray(array).view()
        pixels.flags.writeable = False
        if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "buif" or not pixels.size:
            raise ValueError(f"An image is numbers along (y, x) or (y, x, channel), not {pixels.dtype} {pixels.shape}.")
        if pixels.ndim == 3 and pixels.shape[2] > min(_MOST_CHANNELS, max(4, min(pixels.shape[:2]))):
            raise ValueError(
                f"An image of shape {pixels.shape} must have its channels last: np.moveaxis(array, 0, -1)."
            )
        steps = tuple(np.broadcast_to(np.asarray(spacing, float), 2).tolist())
        require_positive("spacing", min(steps))
        require_positive("um_per_unit", um_per_unit)
        if np.shape(origin) != (2,) or not np.isfinite(origin).all():
            raise ValueError(f"`origin` must be a finite (x, y), not {origin!r}.")
        vars(self).update(array=pixels, spacing=steps, origin=tuple(map(float, origin)), um_per_unit=um_per_unit)

    @classmethod
    def read(cls, path: PathName, *, side: int | None = 2000) -> Self:
        """Read a PNG, JPEG, TIFF or OME-TIFF file.

        Positions are in µm if the file states its pixel size, and otherwise in full-resolution pixels. Either way,
        (0, 0) is the centre of the first full-resolution pixel. A z-stack gives its maximum.

        Parameters
        ----------
        path
            The file.
        side
            Of a pyramid, read the smallest level whose longer side has this many pixels. `None` reads the largest.
        """
        pixels = read_pixels(path, side)
        full = np.array(pixels.um or (1.0, 1.0))
        spacing = full * pixels.reduction
        return cls(pixels.array, tuple(spacing), tuple((spacing - full) / 2), um_per_unit=pixels.um and 1.0)

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """The outer edges as (left, right, bottom, top), for `imshow`."""
        height, width = self.array.shape[:2]
        (left, top), (right, bottom) = self._from_pixels(np.array([[0, 0], [width, height]]) - 0.5).tolist()
        return left, right, bottom, top

    @property
    def _from_pixels(self) -> Linear:
        """From (column, row) to (x, y)."""
        return Linear(np.vstack([np.c_[np.diag(self.spacing), self.origin], [0, 0, 1]]))

    def _centres(self, rows: slice = slice(None)) -> np.ndarray:
        """The (x, y) of the pixels in these rows, (row, column, 2)."""
        height, width = self.array.shape[:2]
        return self._from_pixels(np.stack(np.meshgrid(np.arange(width), np.arange(height)[rows]), axis=-1))

    def __repr__(self) -> str:
        return f"Image({self.array.dtype} {self.array.shape}, spacing={self.spacing}, origin={self.origin})"
