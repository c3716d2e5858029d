"""What a finished fit says about itself."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from stwarp._core.match import Match
from stwarp._values.quality import Quality
from stwarp._values.steps import Linear
from stwarp._values.trace import Trace
from stwarp._values.transform import Transform


def history_of(match: Match, moves: list[float]) -> np.ndarray:
    """(batch, step, 3), as in `Trace`, for the steps taken at one level."""
    unexplained = torch.stack(match.unexplained[-len(moves) :], dim=1).cpu().numpy()
    return np.stack(np.broadcast_arrays(1 / match.grid.spacing[0], moves, unexplained), axis=-1).astype(np.float32)


def diagnosed(match: Match, positions: Tensor, history: np.ndarray) -> list[tuple[Quality, Trace]]:
    """For each member of a batch whose match was last called at `positions`. Traces are in the match's frame."""
    assert match.classes is not None
    classes = (255 * match.classes).round().byte().unflatten(-1, match.grid.shape).cpu().numpy()
    to_pixels = Linear.scaling(match.grid.spacing, match.grid.origin).inverse.matrix
    final = match.agreement()
    design = torch.nn.functional.pad(match.points[:, :2], (0, 1), value=1)
    weighted = design.T * match.strictness[:, None]
    match(design @ torch.linalg.solve_ex(weighted @ design, weighted @ positions)[0].nan_to_num())
    figures = torch.stack([final.strength, final.correlation, match.agreement().correlation, final.overlap], dim=1)
    return [
        (
            Quality(strength, None, correlation, affine, overlap, last_step=float(steps[-1, 1])),
            Trace(weights, to_pixels, steps),
        )
        for (strength, correlation, affine, overlap), weights, steps in zip(
            figures.tolist(), classes, history, strict=True
        )
    ]


def seen_from(trace: Trace, to_frame: Linear) -> Trace:
    return replace(trace, to_pixels=trace.to_pixels @ to_frame.matrix)


def with_distortion(transform: Transform) -> Transform:
    """The transform, with `bending` and `area_range` in its quality."""
    if transform.is_linear:
        return replace(transform, quality=replace(transform.quality, bending=None, area_range=None))
    xy = transform._probes(400)
    positions, areas = transform.apply(xy), transform.weights(xy)
    beyond = positions - Linear.through(xy, positions)(xy)
    # The square root of a disc's area is that of 2π times its variance.
    bending = np.sqrt(np.square(beyond).sum(axis=1).mean() / (2 * np.pi * positions.var(axis=0).sum()))
    low, high = (np.quantile(areas, [0.01, 0.99]) / areas.mean()).tolist()
    return replace(transform, quality=replace(transform.quality, bending=float(bending), area_range=(low, high)))
