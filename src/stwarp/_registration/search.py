"""Score every rotation and shift of a section at once, by FFT correlation."""

from dataclasses import dataclass
from math import prod

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from stwarp._core.features import Level
from stwarp._core.grid import Grid, sample, smooth
from stwarp._core.memory import values_at_once

_RIM_WEIGHT = 6.0
_BAND = 0.7  # of the frequencies along an axis; both sides are blurred, so their product has little above


@dataclass(frozen=True)
class Sweep:
    """The turns to try, in radians, each with or without a mirror. `shared` channels mean the same on both sides.

    With none shared, any linear relation between the leading channels counts, of either sign. `rim` weighs
    the outline against the detail.
    """

    angles: Tensor
    mirrors: tuple[bool, ...]
    shared: int
    rim: float = _RIM_WEIGHT


def pattern(level: Level, channels: int, rim_weight: float = _RIM_WEIGHT) -> Tensor:
    tissue, detail = level.planes[:, :1], level.planes[:, 1 : 1 + channels]
    rim = rim_weight * (tissue - smooth(tissue, level.grid, 2 * level.pixel))
    if level.cuts is not None:
        rim = rim * (1 - level.cuts)
    return torch.cat([rim, detail * tissue / detail.shape[1] ** 0.25], dim=1)


def _spectrum(patterns: Tensor, shape: list[int], kept: list[int]) -> Tensor:
    """The low frequencies alone: those of the same span with `kept` samples instead of `shape`."""
    low = torch.fft.rfft2(patterns, shape)[..., : kept[1] // 2 + 1]
    return torch.cat([low[..., : (kept[0] + 1) // 2, :], low[..., shape[0] - kept[0] // 2 :, :]], dim=-2)


def _correlate(mine: Tensor, theirs: Tensor, shape: list[int], any_contrast: bool) -> Tensor:
    """Spectra (turn, channel, ...) and (plane, channel, ...) give scores (plane, turn, y, x)."""
    total = theirs[:, None, 0] * mine[:, 0]
    if any_contrast:
        pairs = torch.fft.irfft2(theirs[:, None, 1:, None] * mine[:, None, 1:], shape)
        return torch.fft.irfft2(total, shape) + pairs.square().sum(dim=(2, 3)).sqrt()
    for channel in range(1, mine.shape[1]):
        total.addcmul_(theirs[:, None, channel], mine[:, channel])
    return torch.fft.irfft2(total, shape)


def _around_peak(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The highest of (..., y, x) between its neighbours along x and y, (..., 2, 3), and its (x, y)."""
    rows, columns = scores.shape[-2:]
    # A maximum is several times as fast without its place.
    row = scores.amax(dim=-1).argmax(dim=-1, keepdim=True)
    column = scores.take_along_dim(row[..., None], dim=-2).argmax(dim=-1)
    steps = torch.arange(-1, 2, device=scores.device)
    near = torch.cat([row * columns + (column + steps) % columns, (row + steps) % rows * columns + column], dim=-1)
    return scores.flatten(-2).gather(-1, near).unflatten(-1, (2, 3)), torch.cat([column, row], dim=-1)


def _summit(around: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
    """The height and the (x, y) of a peak that lies between samples, from a parabola along each axis."""
    before, top, after = around.unbind(dim=-1)
    slope = (after - before) / 2
    offset = slope / ((top - before) + (top - after) + 1e-12)
    return top[..., 0] + (slope * offset).sum(dim=-1) / 2, place + offset


def search(observed: Level, source: Level, sweep: Sweep) -> tuple[Tensor, Tensor]:
    """The best shift for each plane of the source, mirror and angle, with a pixel of one side to a pixel of the other.

    Returns scores (plane, mirror, angle) and matrices from the observed frame to the source's, with those three
    leading axes.
    """
    device, pixel, ndim = observed.channels.device, observed.pixel, source.grid.ndim
    cos, sin = sweep.angles.to(device).cos(), sweep.angles.to(device).sin()
    turns = torch.stack([cos, -sin, sin, cos], dim=1).reshape(-1, 2, 2)
    linear = torch.cat([turns * turns.new_tensor([1, -1 if mirror else 1]) for mirror in sweep.mirrors])

    channels = sweep.shared or 3
    radius = float((observed.grid.points(device).norm(dim=1) * (observed.channels[0].flatten() > 0.1)).max()) + pixel
    canvas = Grid.covering((-radius, -radius), (radius, radius), pixel)
    turned = sample(pattern(observed, channels, sweep.rim), observed.grid, canvas.points(device) @ linear)
    turned = (turned / (turned[0].norm() + 1e-6)).unflatten(2, canvas.shape)
    side = canvas.size[0]
    # A third of the section may hang over the source's edge before it wraps around.
    shape = [next_fast_len(max(n + side // 3, side), real=True) for n in source.grid.plane.shape]
    kept = [next_fast_len(round(_BAND * n), real=True) for n in shape]
    mine = _spectrum(turned, shape, kept).conj() * (prod(kept) / prod(shape))
    theirs = _spectrum(pattern(source, channels, sweep.rim), shape, kept)
    at_once = max(1, values_at_once(device) // (len(mine) * prod(kept)))
    peaks = [_around_peak(_correlate(mine, part, kept, not sweep.shared)) for part in theirs.split(at_once)]
    scores, place = _summit(*map(torch.cat, zip(*peaks, strict=True)))

    period = place.new_tensor(shape[::-1])
    index = place * period / place.new_tensor(kept[::-1]) + (side - 1) / 2
    overhang = (period - index.new_tensor(source.grid.size[:2])) / 2
    index = (index + overhang) % period - overhang
    matrix = torch.eye(ndim + 1, device=device, dtype=torch.float32).repeat(*scores.shape, 1, 1)
    matrix[..., :2, :2] = linear
    matrix[..., :ndim, :ndim] *= source.pixel / pixel
    matrix[..., :2, -1] = index * source.pixel + index.new_tensor(source.grid.origin[:2])
    if ndim == 3:
        matrix[..., 2, -1] = source.grid.axis(2, device)[:, None]
    return scores.unflatten(1, (len(sweep.mirrors), -1)), matrix.unflatten(1, (len(sweep.mirrors), -1))


def best_poses(scores: Tensor, matrices: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` highest of the poses that beat their neighbouring angles, for each mirror."""
    peak = (scores >= scores.roll(1, dims=2)) & (scores >= scores.roll(-1, dims=2))
    ranked = torch.where(peak, scores, -torch.inf).transpose(0, 1).flatten(1)
    best = ranked.topk(min(count, ranked.shape[1]), dim=1)
    chosen = matrices.transpose(0, 1).flatten(1, 2)[torch.arange(len(ranked))[:, None], best.indices]
    return best.values[best.values.isfinite()], chosen[best.values.isfinite()]
