"""Checks and conversions of the options that several public functions share."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike

from stwarp._adapters.features import Features
from stwarp._adapters.landmarks import Landmarks, matched
from stwarp._core.prior import Model
from stwarp._registration.options import Options
from stwarp._values.settings import Settings, require_positive
from stwarp._values.steps import Linear
from stwarp._values.transform import Transform

type PerSide[T] = T | tuple[T, T]
Init = float | ArrayLike | Transform | Landmarks | None
Mirror = bool | Literal["auto"]
Device = str | torch.device


def require_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def _is_pair_of_marks(init: Any) -> bool:
    """As against a 2 × 3 matrix written as tuples."""
    return (
        isinstance(init, tuple) and len(init) == 2 and not (isinstance(init[0], Sequence) and np.isscalar(init[0][0]))
    )


def _with_init(options: Options, init: Any, ndim: int) -> Options:
    if init is None:
        return options
    if isinstance(init, Real):
        if not np.isfinite(float(init)):
            raise ValueError(f"`init` must be a finite angle in degrees, not {init!r}.")
        return replace(options, angle=float(init))
    if isinstance(init, Transform):
        if init.dimensions != (2, ndim):
            raise ValueError(f"`init` must map 2D to {ndim}D, and this is a {init!r}.")
        return replace(options, start=init.apply)
    if _is_pair_of_marks(init):
        return replace(options, start=matched(init, ndim))
    matrix = np.asarray(init, float)
    if matrix.shape not in ((ndim, 3), (ndim + 1, 3)) or not np.isfinite(matrix).all():
        raise ValueError(f"`init` must be an angle, a {ndim + 1} × 3 matrix, a pair of landmarks or a Transform.")
    if np.linalg.matrix_rank(matrix[:ndim, :2]) < 2 or not np.allclose(matrix[ndim:], [0, 0, 1]):
        raise ValueError("The matrix in `init` must be an invertible affine map of columns (x, y, 1).")
    return replace(options, start=Linear(np.vstack([matrix[:ndim], [0, 0, 1]])))


def checked_options(
    ndim: int,
    features: Features,
    model: Model,
    stiffness: float,
    mirror: Mirror,
    settings: Settings | None,
    landmarks: Landmarks | None = None,
    init: Init = None,
) -> Options:
    """`ndim` is that of the target."""
    require_choice("model", model, get_args(Model))
    require_choice("mirror", mirror, ("auto", True, False))
    require_positive("stiffness", stiffness)
    alone = isinstance(features, str) and features == "landmarks"
    if alone and landmarks is None:
        raise ValueError('`features="landmarks"` needs `landmarks`.')
    options = Options(
        model=model,
        stiffness=stiffness,
        mirror=None if mirror == "auto" else bool(mirror),
        landmarks=None if landmarks is None else matched(landmarks, ndim),
        alone=alone,
        settings=settings or Settings(),
    )
    return _with_init(options, init, ndim)
