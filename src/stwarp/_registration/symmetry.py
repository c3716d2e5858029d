"""The midlines of a two-sided organ's sections, found by matching each to its mirror image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from stwarp._core.features import level
from stwarp._registration.contest import EVEN
from stwarp._registration.options import Options
from stwarp._registration.pair import link_pair
from stwarp._registration.search import Sweep, pattern, search
from stwarp._registration.section import Section, rigid_motion
from stwarp._values.steps import Linear

_PIXELS = 30
_MIDLINE_PIXELS = 54
_ANGLES = 72
_WHOLE = 0.55  # least symmetry of the usual section of a two-sided organ; one side alone reaches about 0.4
_USABLE = 0.45
_AGREEMENT = 0.1  # radians, between midlines of one organ
_SMOOTHING = 2.5  # sections


@dataclass(frozen=True)
class Axis:
    """A line in the section's frame, through `point` at `angle`. `symmetry` is the correlation of its two sides."""

    point: np.ndarray
    angle: float
    symmetry: float

    def upright_angles(self, mirrored: bool) -> Tensor:
        """The two turns that make the line vertical."""
        turn = np.pi / 2 + (self.angle if mirrored else -self.angle)
        return torch.tensor([turn, turn + np.pi], dtype=torch.float32)

    def reflect(self, points: np.ndarray) -> np.ndarray:
        normal = np.array([-np.sin(self.angle), np.cos(self.angle)])
        return points - 2 * ((points - self.point) @ normal)[:, None] * normal

    def centred(self, pose: Linear, x: float) -> Linear:
        """The pose nearest to `pose` that lays the line on the vertical through `x`."""
        across, down = pose.matrix[:2, :2] @ [np.cos(self.angle), np.sin(self.angle)]
        here = pose(self.point)
        return pose.then(rigid_motion(np.arctan(across / down), here, np.array([x - here[0], 0])))


def _axis_of(section: Section) -> Axis:
    seen = level(section.raster, 1 / _PIXELS, EVEN)
    seen = replace(seen, channels=seen.channels[:2])
    angles = torch.arange(_ANGLES, dtype=torch.float32) * (2 * np.pi / _ANGLES)
    scores, matrices = search(seen, seen, Sweep(angles, (True,), 1))
    best = int(scores.argmax())
    # A reflection followed by a turn is a reflection about the line at half that angle.
    point = matrices[0, 0, best, :2, 2].cpu().numpy().astype(float) / 2
    return Axis(point, float(angles[best]) / 2, float(scores.max() / (pattern(seen, 1).norm() + 1e-6)))


def midlines(sections: Sequence[Section]) -> list[Axis | None]:
    """`None` for a lopsided section, and for all unless most are symmetric: a single one can be so by chance."""
    axes = [_axis_of(section) for section in sections]
    is_whole = np.median([axis.symmetry for axis in axes]) > _WHOLE
    return [axis if is_whole and axis.symmetry > _USABLE else None for axis in axes]


def _posed_midline(section: Section, axis: Axis, pose: Linear, options: Options) -> np.ndarray:
    """The middle of the section, and the unit normal of its midline, to well under a degree."""
    frame, xy = section.to_frame, section.spread_points()
    coarse = replace(options.settings, resolution=section.unit / _MIDLINE_PIXELS)
    options = replace(options, settings=coarse, start=lambda xy: frame.inverse(axis.reflect(frame(xy))), mirror=True)
    here, opposite = pose(xy), pose(link_pair(section, section, options).apply(xy))
    return np.array([(here + opposite).mean(axis=0) / 2, np.linalg.svd(opposite - here, full_matrices=False)[2][0]])


def untwisted(sections: Sequence[Section], poses: list[Linear], z: np.ndarray, options: Options) -> list[Linear]:
    """Take out the slow twist and sideways drift that leave a two-sided organ's midlines off one plane."""
    known = {index: axis for index, axis in enumerate(midlines(sections)) if axis}
    if len(known) < 4 * _SMOOTHING:
        return poses
    middles, normals = np.stack([_posed_midline(sections[i], a, poses[i], options) for i, a in known.items()], axis=1)
    across = np.linalg.svd(normals, full_matrices=False)[2][0]
    twists = np.arcsin(np.clip(normals @ [-across[1], across[0]] * np.sign(normals @ across), -1, 1))
    if np.median(abs(np.diff(twists))) > _AGREEMENT:
        return poses
    agrees = abs(twists - np.median(twists)) < _AGREEMENT + 3 * np.median(abs(twists - np.median(twists)))
    indices, middles, twists = np.array(list(known))[agrees], middles[agrees], twists[agrees]
    line = np.c_[z[indices] - z.mean(), np.ones(len(indices))]
    drifts = middles @ across - line @ np.linalg.lstsq(line, middles @ across, rcond=None)[0]
    moved = []
    for index, pose in enumerate(poses):
        weights = np.exp(-0.5 * ((indices - index) / _SMOOTHING) ** 2) + 1e-9
        twist, drift, *middle = np.average(np.c_[twists, drifts, middles], axis=0, weights=weights)
        moved.append(pose.then(rigid_motion(-twist, np.array(middle), -drift * across)))
    return moved
