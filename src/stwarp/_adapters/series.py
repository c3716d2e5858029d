"""Several sections at once: their depths, and what becomes of those that cannot be used."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stwarp._adapters.sides import Side
from stwarp._values.transform import Transform

ZKey = str | Mapping[str, float] | None

_log = logging.getLogger("stwarp")


def checked_depths(z: Any, count: int) -> np.ndarray:
    depths = np.asarray(z, float)
    if depths.shape != (count,) or not np.isfinite(depths).all():
        raise ValueError(f"`z` must be one finite number for each of the {count} sections.")
    if count > 1 and not np.ptp(depths):
        raise ValueError("Every section has the same z, so they are not a stack.")
    return depths


def _depth_of(side: Side, z_key: str) -> float:
    if z_key not in side.columns:
        raise KeyError(f"There is no obs[{z_key!r}] in {side.name}; the columns are {list(side.columns)}.")
    column = side.of_section(side.columns[z_key])
    numbers = pd.to_numeric(column.to_numpy(), errors="coerce").astype(float)
    if np.isnan(numbers).all() and column.dtype == "category" and column.cat.ordered:
        numbers = column.cat.codes.where(column.notna()).to_numpy(float)
    if not np.isfinite(numbers).any():
        raise ValueError(f"obs[{z_key!r}] must be numbers or an ordered categorical, and gives {side.name} no z.")
    return float(np.median(numbers[np.isfinite(numbers)]))


def depths_of(sides: Sequence[Side], z_key: ZKey) -> np.ndarray:
    """Each section's z from a column or a dict. With neither, the sections' order."""
    if z_key is None:
        return np.arange(len(sides), dtype=float)
    if isinstance(z_key, str):
        return checked_depths([_depth_of(side, z_key) for side in sides], len(sides))
    depths = {str(name): z for name, z in z_key.items()}
    if lacking := [side.name for side in sides if side.library_id not in depths]:
        raise KeyError(f"`z_key` gives no z for {lacking[0]}.")
    return checked_depths([depths[str(side.library_id)] for side in sides], len(sides))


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
