"""Landmarks and curves, as arrays or by name, turned into matched points."""

from collections.abc import Mapping, Sequence
from itertools import product
from os import PathLike
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from stwarp._files.cell_tables import POSITION_COLUMNS
from stwarp._files.landmarks import read_both_sides
from stwarp._files.tables import find_columns
from stwarp._files.writing import PathName
from stwarp._registration.options import Pairs


class Picked(Protocol):
    @property
    def landmarks(self) -> tuple[pd.DataFrame, pd.DataFrame]: ...


type Marks = ArrayLike | pd.DataFrame | Mapping[str, ArrayLike] | Sequence[ArrayLike]
Landmarks = tuple[Marks, Marks] | PathName | Picked

_NAME_COLUMNS = (("name",), ("label",), ("landmark",))
_POINTS_PER_CURVE = 24
_MOST_CURVES_TURNED = 8


def _by_name(marks: Any, ndim: int, side: str) -> dict[Any, np.ndarray]:
    """Each mark as (points, ndim): one point for a landmark, more for a curve."""
    if isinstance(marks, pd.DataFrame):
        columns = find_columns(marks.columns, POSITION_COLUMNS if ndim == 2 else [("ap", "dv", "ml")])
        if columns is None:
            wanted = "x and y" if ndim == 2 else "ap, dv and ml"
            raise KeyError(f"The {side} landmarks need the columns {wanted}; they have {list(marks.columns)}.")
        names = find_columns(marks.columns, _NAME_COLUMNS)
        marks = dict(iter(marks[columns].groupby(marks[names[0]].to_numpy() if names else marks.index, sort=False)))
    items = marks.items() if isinstance(marks, Mapping) else enumerate(marks)
    named = {name: np.atleast_2d(np.asarray(points, float)) for name, points in items}
    for name, points in named.items():
        if points.ndim != 2 or points.shape[1] != ndim or not np.isfinite(points).all():
            raise ValueError(
                f"The {side} landmark {name!r} must be {ndim} finite numbers, or rows of them for a curve."
            )
    return named


def _evenly(curve: np.ndarray) -> np.ndarray:
    along = np.r_[0, np.linalg.norm(np.diff(curve, axis=0), axis=1).cumsum()]
    stations = np.linspace(0, along[-1], _POINTS_PER_CURVE if len(curve) > 1 else 1)
    return np.stack([np.interp(stations, along, axis) for axis in curve.T], axis=1)


def _in_step(source: list[np.ndarray], target: list[np.ndarray]) -> list[np.ndarray]:
    """The target's marks, with any curve that was clearly drawn from its other end turned round."""
    design = np.c_[np.concatenate(source), np.ones(sum(map(len, source)))]
    curves = [index for index, mark in enumerate(target) if len(mark) > 1][:_MOST_CURVES_TURNED]

    def turned(choice: Sequence[bool]) -> list[np.ndarray]:
        chosen = {index for index, turn in zip(curves, choice, strict=True) if turn}
        return [mark[::-1] if index in chosen else mark for index, mark in enumerate(target)]

    def misfit(choice: Sequence[bool]) -> float:
        points = np.concatenate(turned(choice))
        error = np.linalg.norm(design @ np.linalg.lstsq(design, points, rcond=None)[0] - points)
        return float(error + 0.02 * np.linalg.norm(points - points.mean(axis=0))) * (1.5 if any(choice) else 1)

    return turned(min(product((False, True), repeat=len(curves)), key=misfit))


def paired(landmarks: Any, ndim: int) -> tuple[dict[Any, np.ndarray], dict[Any, np.ndarray]]:
    """Each side's marks by name. `ndim` is that of the target."""
    if isinstance(landmarks, str | PathLike):
        landmarks = read_both_sides(landmarks)
    landmarks = getattr(landmarks, "landmarks", landmarks)  # a picker
    if not isinstance(landmarks, tuple | list) or len(landmarks) != 2:
        raise TypeError("`landmarks` must be a pair (source landmarks, target landmarks), a picker, or its file.")
    source, target = _by_name(landmarks[0], 2, "source"), _by_name(landmarks[1], ndim, "target")
    if lone := [name for name in source | target if name not in source or name not in target]:
        raise ValueError(f"There are {len(source)} source and {len(target)} target landmarks; {lone} have no partner.")
    if mixed := [name for name in source if (len(source[name]) > 1) != (len(target[name]) > 1)]:
        raise ValueError(f"The landmarks {mixed} are a point on one side and a curve on the other.")
    return source, target


def matched(landmarks: Landmarks, ndim: int) -> Pairs:
    source, target = paired(landmarks, ndim)
    mine, theirs = ([_evenly(marks[name]) for name in source] for marks in (source, target))
    if sum(map(len, mine)) < 3:
        raise ValueError(f"At least 3 pairs of landmarks are needed, and there are {len(mine)}.")
    for side, marks in (("source", mine), ("target", theirs)):
        spread = np.linalg.svd(np.concatenate(marks) - np.concatenate(marks).mean(axis=0), compute_uv=False)
        if spread[1] <= 0.02 * spread[0]:
            raise ValueError(f"The {side} landmarks lie on one line. Add one away from it.")
    theirs = _in_step(mine, theirs)
    # A curve's ends are landmarks; the points between may slide along it.
    tangents = [np.pad(mark[2:] - mark[:-2], ((1, 1), (0, 0))) if len(mark) > 1 else 0 * mark for mark in theirs]
    return Pairs(np.concatenate(mine), np.concatenate(theirs), np.concatenate(tangents))
