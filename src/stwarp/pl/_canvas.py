"""What the plots share. Points are drawn as pixels, so that a million take no longer than a thousand."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from scipy import ndimage

from stwarp._values.image import Image
from stwarp._values.resampling import blank

_SIDE = 700


def new_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(7.5, 6), layout="constrained")[1]


def canvas_for(*clouds: np.ndarray) -> Image:
    """A pixel grid over the bulk of these points."""
    ends = np.concatenate([np.nanquantile(xy[:: len(xy) // 50_000 + 1], [0.01, 0.99], axis=0) for xy in clouds])
    low, span = ends.min(axis=0), np.ptp(ends, axis=0)
    pixel = 1.2 * span.max() / _SIDE
    columns, rows = ((span + 0.2 * span.max()) / pixel).astype(int).tolist()
    return blank((rows, columns), pixel, tuple(low - 0.1 * span.max()))


def ink(xy: np.ndarray, canvas: Image) -> np.ndarray:
    """The density of points on the canvas, from 0 to 1."""
    shape = canvas.array.shape
    index = np.rint(canvas._from_pixels.inverse(xy))[:, ::-1]
    index = index[((index >= 0) & (index < shape)).all(axis=1)].astype(int)
    counts = np.bincount(index @ (shape[1], 1), minlength=shape[0] * shape[1]).reshape(shape).astype(float)
    density = ndimage.gaussian_filter(counts, np.clip(0.25 * np.sqrt(counts.size / max(len(index), 1)), 0.6, 2.5))
    return np.clip(density / np.quantile(density[counts > 0], 0.95), 0, 1) if len(index) else density


def finish(ax: Axes, canvas: Image, title: str, um_per_unit: float | None) -> Axes:
    """True aspect with y down, a title, and a scale bar in place of the axes."""
    left, right, bottom, top = canvas.extent
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_title(title, parse_math=False)
    ax.set_axis_off()
    length = MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(0, (right - left) * (um_per_unit or 1))[1]
    label = f"{length:g} units" if not um_per_unit else f"{length:g} µm" if length < 1000 else f"{length / 1000:g} mm"
    bar = AnchoredSizeBar(
        ax.transData,
        length / (um_per_unit or 1),
        label,
        "lower right",
        frameon=False,
        size_vertical=(bottom - top) / 200,
    )
    ax.add_artist(bar)
    return ax
