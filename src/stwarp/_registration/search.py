"""Score every rotation and shift of a section at once, by FFT correlation."""

from dataclasses import dataclass

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from stwarp._core.features import Level
from stwarp._core.grid import Grid, sample, smooth
from stwarp._core.memory import values_at_once

_RIM_WEIGHT = 6.0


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


def _correlate(mine: Tensor, theirs: Tensor, shape: list[int], any_contrast: bool) -> Tensor:
    """Spectra (turn, channel, ...) and (plane, channel, ...) give scores (plane, turn, y, x)."""
    total = theirs[:, None, 0] * mine[:, 0]
    if any_contrast:
        pairs = torch.fft.irfft2(theirs[:, None, 1:, None] * mine[:, None, 1:], shape)
        return torch.fft.irfft2(total, shape) + pairs.square().sum(dim=(2, 3)).sqrt()
    for channel in range(1, mine.shape[1]):
        total.addcmul_(theirs[:, None, channel], mine[:, channel])
    return torch.fft.irfft2(total, shape)


def _peak(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The highest of (..., y, x), and its (x, y). A maximum is several times as fast without its place."""
    row = scores.amax(dim=-1).argmax(dim=-1)
    best, column = scores.take_along_dim(row[..., None, None], dim=-2)[..., 0, :].max(dim=-1)
    return best, torch.stack([column, row], dim=-1)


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
    mine = torch.fft.rfft2(turned, shape).conj().resolve_conj()
    theirs = torch.fft.rfft2(pattern(source, channels, sweep.rim), shape)
    at_once = max(1, values_at_once(device) // (len(mine) * shape[0] * shape[1]))
    peaks = [_peak(_correlate(mine, part, shape, not sweep.shared)) for part in theirs.split(at_once)]
    scores, place = map(torch.cat, zip(*peaks, strict=True))

    index = place.float() + (side - 1) / 2
    period = index.new_tensor(shape[::-1])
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
