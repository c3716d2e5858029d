"""Sections rebuilt into 3D tissue with no atlas.

Neighbours are aligned in pairs, which lets any spot of tissue be followed through the stack. Such a track is the
tissue's real course, which is smooth in z, plus each section's own distortion, which is not. Each section is bent
onto the smoothed tracks. No warp is handed on from section to section, so none can drift.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stwarp._core.grid import sample, slopes, smooth
from stwarp._core.prior import Prior
from stwarp._core.solver import solve
from stwarp._errors import AlignmentError
from stwarp._registration import guidance
from stwarp._registration.diagnosis import with_distortion
from stwarp._registration.options import Options, Pairs
from stwarp._registration.pair import link_pair
from stwarp._registration.refine import steps_of
from stwarp._registration.section import Section, rigid_motion
from stwarp._registration.symmetry import untwisted
from stwarp._registration.verdict import refusal
from stwarp._values.quality import Quality
from stwarp._values.steps import Linear, Step
from stwarp._values.transform import Transform

_LONGEST_JUMP = 3  # sections that a link may span to pass those that match nothing
_LINK_STIFFNESS = 1.7  # a link should follow the distortion, and not how the anatomy changes
_REACH = 6  # sections to each side that a track is followed for
_WIDTHS = (1.0, 1.6, 2.5)  # of the smoothing, in usual gaps between sections
_WIDTH_FAVOUR = 0.12  # links' errors add up along a track, which makes wide smoothing look worse than it is
_TRACKS = 700  # from each section
_RIDGE = 8.0  # stops a few sections from explaining their own distortions as a slope
_SURFACE = 0.03  # of a section's size
_SURFACE_WEIGHT = 1000
_BENDING_MODES = 80


@dataclass(frozen=True)
class _Tracks:
    """Spots of one section as they lie in the sections `near` it, in each one's own units: (section, spot, 2)."""

    near: np.ndarray
    xy: np.ndarray
    weight: np.ndarray
    outward: np.ndarray

    def posed(self, poses: Sequence[Linear]) -> np.ndarray:
        return np.array([poses[index](xy) for index, xy in zip(self.near, self.xy, strict=True)])


def _pairing(options: Options) -> Options:
    return replace(options.silent, model="diffeomorphic", stiffness=_LINK_STIFFNESS * options.stiffness)


def _link(sections: Sequence[Section], options: Options) -> tuple[list[int], list[Transform], dict[int, str]]:
    """The longest run of sections that match, the transform from each to the next, and why others are left out."""
    runs: list[tuple[list[int], list[Transform]]] = []
    reasons, pairing = {}, _pairing(options)
    for index, section in enumerate(sections):
        for members, links in sorted(runs, key=lambda run: -len(run[0])):
            if index - members[-1] > _LONGEST_JUMP:
                continue
            try:
                links.append(link_pair(sections[members[-1]], section, pairing))
            except AlignmentError as error:
                reasons[index] = reasons[members[-1]] = str(error)
            else:
                members.append(index)
                break
        else:
            runs.append(([index], []))
        options.progress((index + 1) / len(sections))
    members, links = max(runs, key=lambda run: len(run[0]))
    if len(members) < max(2, len(sections) / 2):
        cause = next(iter(reasons.values()))
        raise AlignmentError(f"At most {len(members)} of {len(sections)} sections match their neighbours. {cause}")
    apart = "It belongs to a run of sections that matches nothing in the rest of the stack."
    return members, links, {index: reasons.get(index, apart) for index in range(len(sections)) if index not in members}


def _follow(index: int, section: Section, links: Sequence[Transform]) -> _Tracks:
    start = section.spread_points(_TRACKS)
    raster = section.raster
    cover = smooth(raster.tissue, raster.grid, _SURFACE)
    inward = sample(slopes(cover, raster.grid)[None], raster.grid, raster.probes(_TRACKS)[None], "border")
    outward = -_SURFACE * section.unit * inward[0].T.cpu().numpy() @ section.to_frame.matrix[:2, :2]
    found = {index: (start, np.ones(len(start)))}
    for direction in (1, -1):
        xy, weight = found[index]
        for other in range(index + direction, index + direction * (_REACH + 1), direction):
            if not 0 <= other <= len(links):
                break
            link = links[other - 1] if direction > 0 else links[other].inverse
            xy, weight = found[other] = link.apply(xy), weight * np.maximum(link.overlap(xy), 0.3)
    near = sorted(found)
    return _Tracks(
        np.array(near), np.array([found[i][0] for i in near]), np.array([found[i][1] for i in near]), outward
    )


def _smoothed(positions: np.ndarray, offsets: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The value at offset 0 of a weighted line through each track."""
    offsets = offsets[:, None]
    total = weight.sum(axis=0) + 1e-12
    middle = (weight * offsets).sum(axis=0) / total
    lever = weight * (offsets - middle) / ((weight * (offsets - middle) ** 2).sum(axis=0) + _RIDGE)
    return ((weight / total - middle * lever)[..., None] * positions).sum(axis=0)


def _targets(tracks: Sequence[_Tracks], poses: Sequence[Linear], z: np.ndarray) -> list[np.ndarray]:
    """Where each section's spots belong, smoothed over the width that best predicts a section from the others."""
    posed = [track.posed(poses) for track in tracks]

    def estimate(index: int, width: float, with_itself: bool) -> np.ndarray:
        track = tracks[index]
        offsets = z[track.near] - z[index]
        kernel = np.exp(-0.5 * np.minimum((offsets / width) ** 2, 30)) * (with_itself | (track.near != index))
        return _smoothed(posed[index], offsets, kernel[:, None] * track.weight)

    def error(width: float) -> float:
        misses = [estimate(i, width, False) - posed[i][tracks[i].near == i][0] for i in range(len(tracks))]
        return float(np.linalg.norm(np.concatenate(misses), axis=1).mean()) / width**_WIDTH_FAVOUR

    width = min(_WIDTHS, key=error)
    return [estimate(index, width, True) for index in range(len(tracks))]


def _steadied(poses: Sequence[Linear], tracks: Sequence[_Tracks]) -> list[Linear]:
    """One Gauss-Newton step towards the poses under which all tracks move least.

    Structures wander within an organ more than its surface does, so motion across the surface counts most.
    """
    count = len(poses)
    normal, right = 1e-9 * np.eye(3 * count), np.zeros(3 * count)
    posed = [track.posed(poses) for track in tracks]
    centre = posed[0].mean(axis=(0, 1))
    size = posed[0][0].std()
    for index, (track, xy) in enumerate(zip(tracks, posed, strict=True)):
        xy = (xy - centre) / size
        own = xy[track.near == index][0]
        design = np.zeros((len(own), 2, 3))
        design[:, :, 0], design[:, :, 1:] = own[:, ::-1] * [-1, 1], np.eye(2)
        outward = track.outward @ poses[index].matrix[:2, :2].T
        metric = np.eye(2) + _SURFACE_WEIGHT * outward[:, :, None] * outward[:, None]
        both = np.concatenate([design, -design], axis=2)
        for other, there, weight in zip(track.near, xy, track.weight, strict=True):
            if other == index:
                continue
            pulled = (weight[:, None, None] * metric @ both).reshape(-1, 6)
            ends = np.r_[3 * index : 3 * index + 3, 3 * other : 3 * other + 3]
            normal[np.ix_(ends, ends)] += pulled.T @ both.reshape(-1, 6)
            right[ends] += pulled.T @ (there - own).ravel()
    motions = zip(poses, np.linalg.solve(normal, right).reshape(-1, 3), strict=True)
    return [pose.then(rigid_motion(motion[0], centre, size * motion[1:])) for pose, motion in motions]


def _poses(links: Sequence[Transform], tracks: Sequence[_Tracks]) -> list[Linear]:
    """Rigid motions that bring neighbours together."""
    poses = [Linear(np.eye(3))]
    for index, link in enumerate(links):
        here, there = (tracks[index].xy[tracks[index].near == i][0] for i in (index, index + 1))
        shared = link.overlap(here) > 0.5
        shared |= shared.sum() < 3
        step = guidance.procrustes(there[shared], here[shared], link.quality.mirrored, 1.0)
        poses.append(Linear(step).then(poses[-1]))
    return _steadied(_steadied(poses, tracks), tracks)


def _anchored(poses: Sequence[Linear]) -> list[Linear]:
    """Leave most sections face up, and the middle one in place."""
    face_up = np.array([np.linalg.det(pose.matrix) > 0 for pose in poses])
    usual = np.flatnonzero(face_up == (face_up.mean() >= 0.5)).tolist()
    back = poses[usual[len(usual) // 2]].inverse
    return [pose.then(back) for pose in poses]


def _bent_onto(section: Section, pairs: Pairs, pose: Linear, options: Options) -> tuple[Step, ...]:
    """Steps that take the section's spots to their targets."""
    term = guidance.anchors(pairs, section, Linear(np.eye(3)), 0.004)
    mirrored = bool(np.linalg.det(pose.matrix) < 0)
    warp = guidance.warp_through(term, section, options.model, options, mirrored, section.unit)
    if options.model == "diffeomorphic":
        warp = solve([term], warp.with_modes(_BENDING_MODES), options.prior(Prior(), section.unit), 6).warp
    return section.to_frame, *steps_of(warp, options)


def rebuild_stack(sections: Sequence[Section], z: np.ndarray, options: Options) -> list[Transform]:
    """Transforms into the middle section's frame. A section that matches no neighbour is refused."""
    if len(sections) == 1:
        footprint = sections[0].footprint()
        return [Transform((Linear(np.eye(3)),), Quality(), footprint, footprint)]
    order = np.argsort(z, kind="stable")
    ordered = [replace(sections[index], um_per_unit=sections[index].um_per_unit or 1.0) for index in order]
    members, links, reasons = _link(ordered, options.stage(0.0, 0.9))
    kept, depths = [ordered[index] for index in members], z[order][members]
    tracks = [_follow(index, section, links) for index, section in enumerate(kept)]
    poses = _anchored(untwisted(kept, _poses(links, tracks), depths, _pairing(options)))
    gaps = np.diff(depths)
    targets = _targets(tracks, poses, depths / np.median(gaps[gaps > 0]) if gaps.any() else depths)

    results = {index: refusal(reason, 2) for index, reason in reasons.items()}
    for index, (member, section) in enumerate(zip(members, kept, strict=True)):
        spots = tracks[index].xy[tracks[index].near == index][0]
        steps = _bent_onto(section, Pairs(spots, targets[index], np.zeros_like(spots)), poses[index], options)
        beside = [link.quality for link in links[max(0, index - 1) : index + 1]]
        quality = max(beside, key=lambda quality: quality.strength or 0.0)
        quality = replace(quality, mirrored=bool(np.linalg.det(poses[index].matrix) < 0), scale=1.0)
        results[member] = with_distortion(Transform(steps, quality, section.footprint()))
    return [results[index] for index in np.argsort(order).tolist()]
