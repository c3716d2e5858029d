from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from stwarp._files.writing import PathName
from stwarp._values import record
from stwarp._values.image import Image
from stwarp._values.quality import Quality
from stwarp._values.resampling import canvas_around, resample
from stwarp._values.steps import Footprint, Linear, Step

_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Transform:
    """A smooth, invertible map from a section's positions to those of another section or of an atlas.

    Get one from :func:`stwarp.register`, :func:`stwarp.get.transform` or :meth:`load`.

    Attributes
    ----------
    quality
        What the fit found, and how far to trust it.
    """

    _steps: tuple[Step, ...]
    quality: Quality = field(default_factory=Quality)
    _source_tissue: Footprint | None = None
    _target_tissue: Footprint | None = None

    @property
    def dimensions(self) -> tuple[int, int]:
        """Of the positions that go in, and of those that come out."""
        matrices = [step.matrix for step in self._steps if isinstance(step, Linear)]
        return matrices[0].shape[1] - 1, matrices[-1].shape[0] - 1

    def apply(self, points: ArrayLike) -> np.ndarray:
        """Map positions of shape (..., 2), or (..., 3) out of an atlas. Rows that are not finite give NaN."""
        points, (given, made) = np.asarray(points), self.dimensions
        if points.shape[-1:] != (given,):
            raise ValueError(f"This transform takes positions of shape (n, {given}), not {points.shape}.")
        rows = points.reshape(-1, given)
        mapped = np.empty((len(rows), made))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[start : start + _ROWS_AT_ONCE].astype(float)
            if not np.isfinite(part).all():
                part[~np.isfinite(part).all(axis=1)] = np.nan
            for step in self._steps:
                part = step(part)
            mapped[start : start + _ROWS_AT_ONCE] = part
        return mapped.reshape(*points.shape[:-1], made)

    @cached_property
    def inverse(self) -> "Transform":
        """The map back. Out of an atlas, it gives the place in the section that a position lies above or below."""
        quality = replace(self.quality, scale=self.quality.scale and 1 / self.quality.scale)
        steps = tuple(step.inverse for step in reversed(self._steps))
        return Transform(steps, quality, self._target_tissue, self._source_tissue)

    def jacobian(self, points: ArrayLike) -> np.ndarray:
        """The Jacobian determinant at each position: how many target areas one source area there becomes.

        It is negative for a mirror image. A cell's weight times its absolute value keeps the tissue's density.
        """
        points, first = np.asarray(points, float), self._steps[0]
        assert isinstance(first, Linear)
        step = 2e-3 / np.linalg.norm(first.matrix[:-1, :-1], 2)  # the first step's output is about 1 across
        offsets = step * np.eye(self.dimensions[0])
        matrix = np.stack([self.apply(points + h) - self.apply(points - h) for h in offsets], axis=-1) / (2 * step)
        with np.errstate(invalid="ignore"):
            if matrix.shape[-2:] == (2, 2):
                return np.linalg.det(matrix)
            sides = matrix.swapaxes(-1, -2) if matrix.shape[-1] == 2 else matrix
            return np.linalg.norm(np.cross(sides[..., 0, :], sides[..., 1, :]), axis=-1)

    def overlap(self, points: ArrayLike) -> np.ndarray:
        """From 0 to 1, whether each source position lands on the target's tissue.

        `transform.inverse.overlap` says the same of the target's positions.
        """
        if self._target_tissue is None:
            raise ValueError("This transform does not lead onto a section, so it has no overlap.")
        return self._target_tissue(self.apply(points))

    def warp_image(self, image: Image, *, like: Image | None = None, labels: bool = False, fill: float = 0) -> Image:
        """Redraw an image of the source in the target's frame.

        Parameters
        ----------
        image
            In the source's positions.
        like
            An image whose pixel grid the result takes. By default the result holds all of `image`, as finely.
        labels
            Whether values are ids, which must not be blended.
        fill
            The value where `image` does not reach.
        """
        if self.dimensions != (2, 2):
            raise ValueError("Only a transform between two sections can warp an image.")
        return resample(image, self.inverse.apply, like or canvas_around(image, self.apply), labels, fill)

    def save(self, path: PathName) -> None:
        """Write plain arrays in NumPy's .npz format. The file is written whole or not at all."""
        record.save(record.encode([self._parts]), path)

    @classmethod
    def load(cls, path: PathName) -> "Transform":
        """Read a file that :meth:`save` wrote."""
        return cls(*record.decode(record.load(path), 0, str(path)))

    @property
    def _parts(self) -> record.Parts:
        return self._steps, self.quality, self._source_tissue, self._target_tissue

    def __repr__(self) -> str:
        return "Transform({}D to {}D, {!r})".format(*self.dimensions, self.quality)
