from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stwarp._files.volumes import write_vector_field
from stwarp._files.writing import PathName
from stwarp._values import record
from stwarp._values.image import Image
from stwarp._values.quality import Quality
from stwarp._values.resampling import Extent, Fill, canvas_around, canvas_over, chosen_canvas, resample
from stwarp._values.steps import ROWS_AT_ONCE, Flow, Footprint, Linear, Step
from stwarp._values.trace import Trace

_DIFFERENCE = 0.01  # of the tissue; a flow is tabulated about this finely
_FIELD_PIXELS = 400
_MOST_FIELD_PIXELS = 100_000_000


def _merged(steps: Iterable[Step]) -> list[Step]:
    """With each run of matrices multiplied out."""
    merged: list[Step] = []
    for is_linear, run in groupby(steps, lambda step: isinstance(step, Linear)):
        members: list[Any] = list(run)
        merged += [reduce(Linear.then, members)] if is_linear else members
    return merged


@dataclass(frozen=True, eq=False, repr=False)
class Transform:
    """A smooth, invertible map from a section's positions to those of another section or of an atlas.

    Get one from :func:`stwarp.register`, :func:`stwarp.get.transform`, :meth:`load` or :meth:`from_matrix`.

    Attributes
    ----------
    quality
        What the fit found, and how far to trust it.
    """

    _steps: tuple[Step, ...]
    quality: Quality = field(default_factory=Quality)
    _source_tissue: Footprint | None = None
    _target_tissue: Footprint | None = None
    _trace: Trace | None = None

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> Transform:
        """The affine map that takes the column (x, y, 1) to `matrix @ (x, y, 1)`: 3 × 3, or 4 × 3 into an atlas."""
        matrix = np.array(matrix, float)
        if matrix.shape not in ((3, 3), (4, 3)) or not np.isfinite(matrix).all() or (matrix[-1] != (0, 0, 1)).any():
            raise ValueError("A matrix must be finite, 3 × 3 or 4 × 3, and have (0, 0, 1) as its last row.")
        if np.linalg.matrix_rank(matrix[:-1, :2]) < 2:
            raise ValueError("The matrix must be invertible.")
        return cls((Linear(matrix),))

    @cached_property
    def _chain(self) -> list[Step]:
        return _merged(self._steps)

    @property
    def dimensions(self) -> tuple[int, int]:
        """Of the positions that go in, and of those that come out."""
        matrices = [step.matrix for step in self._steps if isinstance(step, Linear)]
        return matrices[0].shape[1] - 1, matrices[-1].shape[0] - 1

    @property
    def is_linear(self) -> bool:
        """Whether the map is affine."""
        return not any(isinstance(step, Flow) for step in self._steps)

    def apply(self, points: ArrayLike) -> np.ndarray:
        """Map positions of shape (..., 2), or (..., 3) out of an atlas. Rows that are not finite give NaN."""
        points, (given, made) = np.asarray(points), self.dimensions
        if points.shape[-1:] != (given,):
            raise ValueError(f"This transform takes positions of shape (n, {given}), not {points.shape}.")
        rows = points.reshape(-1, given)
        mapped = np.empty((len(rows), made))
        for start in range(0, len(rows), ROWS_AT_ONCE):
            part = rows[start : start + ROWS_AT_ONCE].astype(float, copy=False)
            if not np.isfinite(part).all():
                part = np.where(np.isfinite(part).all(axis=1, keepdims=True), part, np.nan)
            for step in self._chain:
                part = step(part)
            for axis in range(made):
                mapped[start : start + ROWS_AT_ONCE, axis] = part[:, axis]
        return mapped.reshape(*points.shape[:-1], made)

    @cached_property
    def inverse(self) -> Transform:
        """The map back. Out of an atlas, it gives the place in the section that a position lies above or below."""
        steps = tuple(step.inverse for step in reversed(self._steps))
        trace = self._trace and self._trace.inverse
        return Transform(steps, self.quality._reversed(), self._target_tissue, self._source_tissue, trace)

    def then(self, other: Transform) -> Transform:
        """This map followed by `other`. Of `quality`, only `mirrored`, `scale` and `refused` carry over."""
        if self.dimensions[1] != other.dimensions[0]:
            raise ValueError(
                f"The first transform gives {self.dimensions[1]}D positions and the second takes "
                f"{other.dimensions[0]}D ones."
            )
        quality = self.quality._followed_by(other.quality)
        source, target = self._source_tissue, other._target_tissue
        # A plain matrix knows no tissue, but its neighbour's can be seen through it.
        if source is None and self.is_linear and other._source_tissue and self.dimensions == (2, 2):
            source = other._source_tissue.after(Linear(self.matrix))
        if target is None and other.is_linear and self._target_tissue and other.dimensions == (2, 2):
            target = self._target_tissue.after(Linear(other.inverse.matrix))
        return Transform((*self._steps, *other._steps), quality, source, target)

    @cached_property
    def affine(self) -> Transform:
        """The affine part alone: the affine map that comes closest to this one over the tissue."""
        if self.is_linear:
            return self
        if self._source_tissue is None and self._target_tissue is not None:
            return self.inverse.affine.inverse
        xy = self._probes()
        return replace(self, _steps=(Linear.through(xy, self.apply(xy)),), quality=self.quality._unbent(), _trace=None)

    @property
    def matrix(self) -> np.ndarray:
        """The homogeneous matrix of :attr:`affine`, which acts on columns."""
        (linear,) = self.affine._chain
        assert isinstance(linear, Linear)
        return linear.matrix.copy()

    def _probes(self, count: int = 1000) -> np.ndarray:
        """Positions spread evenly over the source's tissue."""
        if self._source_tissue is None:
            raise ValueError("This transform does not start from a section, so it has no tissue to work over.")
        return self._source_tissue.probes(count)

    @property
    def _size(self) -> float:
        """Of the tissue, in the source's units, if the map bends: a flow's frame is about 1 across."""
        first = self._chain[0]
        assert isinstance(first, Linear)
        return float(1 / np.linalg.norm(first.matrix[:-1, :-1], 2))

    def _derivative(self, points: ArrayLike) -> np.ndarray:
        """(..., dimensions out, dimensions in)"""
        points, step = np.asarray(points, float), 1.0 if self.is_linear else _DIFFERENCE * self._size
        offsets = step * np.eye(self.dimensions[0])
        return np.stack([self.apply(points + h) - self.apply(points - h) for h in offsets], axis=-1) / (2 * step)

    def jacobian(self, points: ArrayLike) -> np.ndarray:
        """The Jacobian determinant at each position: how many target areas one source area there becomes.

        It is negative for a mirror image.
        """
        matrix = self._derivative(points)
        with np.errstate(invalid="ignore"):
            if matrix.shape[-2] == matrix.shape[-1]:
                return np.linalg.det(matrix)
            sides = matrix.swapaxes(-1, -2) if matrix.shape[-1] == 2 else matrix
            return np.linalg.norm(np.cross(sides[..., 0, :], sides[..., 1, :]), axis=-1)

    def weights(self, points: ArrayLike, weights: ArrayLike = 1.0) -> np.ndarray:
        """The cells' weights after the map, `weights × |jacobian|`, under which the tissue keeps its density."""
        return np.asarray(weights) * np.abs(self.jacobian(points))

    def overlap(self, points: ArrayLike) -> np.ndarray:
        """From 0 to 1, whether each source position lands on the target's tissue.

        `transform.inverse.overlap` says the same of the target's positions.
        """
        if self._target_tissue is None:
            raise ValueError("This transform does not lead onto a section, so it has no overlap.")
        return self._target_tissue(self.apply(points))

    def warp_image(
        self,
        image: Image,
        *,
        like: Image | None = None,
        extent: Extent | None = None,
        labels: bool | None = None,
        fill: Fill = 0,
    ) -> Image:
        """Redraw an image of the source in the target's frame. A lazy image gives a lazy one, of any size.

        Parameters
        ----------
        image
            In the source's positions.
        like
            An image of the target, whose pixels the result takes. By default they are as fine as those of `image`.
        extent
            What the result covers: all of the "source" image; the "target", which is `like` or else the target's
            tissue; or the "union" of both. The default is the target if there is a `like`, and otherwise the source.
        labels
            Whether values are ids, which must not be blended. By default, one channel of whole numbers that have
            32 bits or lie in flat patches is taken for ids.
        fill
            The value where `image` does not reach, or one for each channel.
        """
        if self.dimensions != (2, 2) or self.quality.refused:
            raise ValueError(f"Only a fit between two sections can warp an image. {self.quality.refused or ''}".strip())
        canvas = chosen_canvas(canvas_around(image, self.apply), like, self._target_tissue, extent)
        return resample(image, self.inverse.apply, canvas, image._has_ids() if labels is None else labels, fill)

    def displacement(self, like: Image | None = None) -> Image:
        """The vector from each pixel of `like` to where it is mapped. By default, on 400 pixels across the tissue.

        Into an atlas, the vector starts at (x, y, 0).
        """
        if like is None:
            xy = self._probes()
            span = np.ptp(xy, axis=0).max()
            like = canvas_over(np.r_[xy - 0.15 * span, xy + 0.15 * span], 1.3 * span / _FIELD_PIXELS)
        if np.prod(like.array.shape[:2], dtype=float) > _MOST_FIELD_PIXELS:
            raise ValueError(f"A field may have {_MOST_FIELD_PIXELS:,} pixels. It is smooth, so use a coarser `like`.")
        centres = like._centres()
        vectors = self.apply(centres)
        vectors[..., :2] -= centres
        return Image(vectors, like.spacing, like.origin)

    def save_displacement(self, path: PathName, like: Image | None = None) -> None:
        """Write :meth:`displacement` as a .nrrd file, which SimpleITK reads as a `DisplacementFieldTransform`."""
        field = self.displacement(like)
        write_vector_field(path, field.array, field.spacing, field.origin)

    def save(self, path: PathName) -> None:
        """Write plain arrays in NumPy's .npz format. The file is written whole or not at all."""
        record.save(record.encode([self._parts]), path)

    @classmethod
    def load(cls, path: PathName, library_id: str | None = None) -> Transform:
        """Read a file that :meth:`save` or the command line wrote. Name the section if it holds several."""
        entry = record.load(path)
        return cls(*record.Reader(entry, str(path))(record.index_of(entry, library_id)))

    @property
    def _parts(self) -> record.Parts:
        return record.Parts(self._steps, self.quality, self._source_tissue, self._target_tissue, self._trace)

    def __repr__(self) -> str:
        return f"{self._title}\n{self.quality!r}".strip()

    def _repr_html_(self) -> str:
        return f"<b>{self._title}</b>{self.quality._repr_html_()}"

    @property
    def _title(self) -> str:
        return "{} transform from {}D to {}D".format("Affine" if self.is_linear else "Diffeomorphic", *self.dimensions)
