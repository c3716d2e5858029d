"""Several sections at once: their depths, and what becomes of those that cannot be used."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from stwarp._adapters.sides import Side
from stwarp._values.transform import Transform

_log = logging.getLogger("stwarp")


def checked_depths(z: Any, count: int) -> np.ndarray:
    depths = np.asarray(z, float)
    if depths.shape != (count,) or not np.isfinite(depths).all():
        raise ValueError(f"`z` must be one finite number for each of the {count} sections.")
    if count > 1 and not np.ptp(depths):
        raise ValueError("Every section has the same z, so they are not a stack.")
    return depths


def depths_of(sides: Sequence[Side], z_key: str | None) -> np.ndarray:
    """Each section's z from a column of numbers or an ordered categorical. With no column, the sections' order."""
    if z_key is None:
        return np.arange(len(sides), dtype=float)
    if z_key not in sides[0].columns:
        raise KeyError(f"There is no obs[{z_key!r}]; the columns are {list(sides[0].columns)}.")
    column = sides[0].columns[z_key]
    numbers = pd.to_numeric(column.to_numpy(), errors="coerce").astype(float)
    if np.isnan(numbers).all() and column.dtype == "category" and column.cat.ordered:
        numbers = column.cat.codes.where(column.notna()).to_numpy(float)
    depths = []
    for side in sides:
        values = numbers if side.rows is None else numbers[side.rows]
        if not np.isfinite(values).any():
            raise ValueError(f"obs[{z_key!r}] must be numbers or an ordered categorical, and gives {side.name} no z.")
        depths.append(np.median(values[np.isfinite(values)]))
    return checked_depths(depths, len(sides))


def report(sides: Sequence[Side], transforms: Sequence[Transform], *, is_stack: bool) -> None:
    """Log the sections that a user should look at."""
    face_down = [bool(t.quality.mirrored) for t in transforms if not t.quality.refused]
    for side, transform in zip(sides, transforms, strict=True):
        quality = transform.quality
        if quality.refused:
            _log.warning("No fit for %s, which gets NaN. %s", side.name, quality.refused)
        elif is_stack and quality.mirrored != (np.mean(face_down) > 0.5):
            _log.warning("Against its neighbours, %s lies face down. It was turned over.", side.name)
        if quality.out_of_order:
            _log.warning("Against its neighbours, %s is out of order. It was placed where it fits.", side.name)
