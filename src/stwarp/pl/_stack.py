from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy import ndimage

from stwarp._adapters.views import Given, View, in_order, views_of
from stwarp._atlas.atlas import Atlas
from stwarp._drawing.axes import Panels, finish, new_axes, new_panels, plain
from stwarp._drawing.frames import aligned_ink, flattened, target_um
from stwarp._drawing.pixels import SECTION, binned, blur_for, borders, canvas_for, scaled, stain_of, tinted
from stwarp._registration.volume import AXES
from stwarp._values.image import Image
from stwarp._values.resampling import blank
from stwarp._values.steps import Linear

_MONTAGE_PIXELS = 1600
_MOST_TILES = 100
_DEPTH_BLUR = 0.7  # of the usual gap between sections
_SLAB = 0.012  # half the thickness of a view, as a share of the stack's width


def _placed(views: list[View]) -> list[View]:
    placed = [view for view in views if not view.transform.quality.refused]
    if not placed:
        raise ValueError("None of the sections has a fit.")
    return placed


def montage(adata: Any, *, key: str | None = None, transform: Given = None, ax: Axes | None = None) -> Axes:
    """The aligned sections side by side, in order of depth. Of more than 100, an even selection."""
    views = in_order(views_of(adata, key, transform))
    views = views[:: -(-len(views) // _MOST_TILES)]
    columns, placed = int(np.ceil(len(views) ** 0.5)), _placed(views)
    tile = canvas_for(*(flattened(view, view.after) for view in placed), side=min(600, _MONTAGE_PIXELS // columns))
    (height, width), ax = tile.array.shape, new_axes(ax)
    sheet = np.zeros((-(-len(views) // columns) * height, columns * width))
    for number, view in enumerate(views):
        top, left = np.multiply(divmod(number, columns), (height, width))
        is_refused = bool(view.transform.quality.refused)
        sheet[top : top + height, left : left + width] = 0 if is_refused else aligned_ink(view, tile)
        label = plain(view.name or "") + "\nno fit" * is_refused
        ax.text(left * tile.spacing[0], top * tile.spacing[0], label, va="top", fontsize="x-small")
    canvas = blank((len(sheet) + height // 4, sheet.shape[1]), tile.spacing, (0, 0))
    ax.imshow(sheet, extent=Image(sheet, tile.spacing).extent, cmap="Greys", vmin=0, vmax=1.1)
    return finish(ax, canvas, "", target_um(placed[0]))


def _samples(view: View, z: float) -> np.ndarray:
    """Rows of a 3D position and a weight: cells, or an image's pixels with their stain, which has a mean of 1."""
    if view.image:
        stain = stain_of(view.image, 200)
        xy = stain._centres().reshape(-1, 2)
        kept = view.on_tissue(xy)
        positions, weights = view.transform.apply(xy[kept]), stain.array.ravel()[kept]
        weights = weights * len(weights) / (weights.sum() + 1e-9)
    else:
        positions, weights = view.after, np.ones(len(view.after))
    if positions.shape[1] == 2:
        positions = np.c_[positions, np.full(len(positions), z if view.z is None else view.z)]
    return np.c_[positions, weights][np.isfinite(positions).all(axis=1)].astype(np.float32)


def _balance(parts: list[np.ndarray], levels: np.ndarray, reach: float) -> None:
    """A section stands for the tissue halfway to each neighbour, however many cells it happens to have."""
    for part, level in zip(parts, levels, strict=True):
        crowding = np.exp(-0.5 * ((levels - level) / (reach + 1e-9)) ** 2).sum()
        area = np.linalg.svd(part[:, :3] - part[:, :3].mean(axis=0), compute_uv=False)[:2].prod() / len(part)
        part[:, 3] = area / crowding / len(part)


def _ink(xy: np.ndarray, weights: np.ndarray, canvas: Image, reach: np.ndarray, are_images: bool) -> np.ndarray:
    """The density of cells or the mean of a stain, blurred by at least `reach` along x and y."""
    counts = binned(xy, canvas)
    blur = np.maximum(1.5 * blur_for(counts), reach[::-1] / canvas.spacing[0])
    density = ndimage.gaussian_filter(binned(xy, canvas, weights), blur)
    if are_images:
        cover = ndimage.gaussian_filter(counts, blur)
        density *= np.minimum(5 * scaled(cover, counts > 0), 1) / (cover + 1e-9)
    return scaled(density, counts > 0)


def draw_orthogonal(
    views: list[View],
    atlas: Atlas | None,
    through: ArrayLike | None,
    z: ArrayLike | None,
    depth: int,
    panels: list[Axes],
) -> list[Axes]:
    first, depths = _placed(views)[0], np.arange(len(views)) if z is None else np.asarray(z)
    parts = [_samples(v, float(at)) for v, at in zip(views, depths, strict=True) if not v.transform.quality.refused]
    parts = [part for part in parts if len(part) > 2]
    across = AXES[first.transform.quality.plane or "coronal"][2] if first.is_in_atlas else 2
    levels = np.array([part[:, across].mean() for part in parts])
    reach = _DEPTH_BLUR * np.ptp(levels) / max(len(levels) - 1, 1) * np.eye(3)[across]
    if not first.image:
        _balance(parts, levels, reach[across])
    samples = np.concatenate(parts)
    low, high = np.quantile(samples[:: len(samples) // 50_000 + 1, :3], [0.005, 0.995], axis=0)
    # The default is off the middle, where a brain has only its fissure.
    usual = low + (high - low) * ((0.5, 0.5, 0.4) if first.is_in_atlas else (0.4, 0.5, 0.5))
    point = usual if through is None else np.asarray(through)

    planes = AXES if first.is_in_atlas else {"x and y": (0, 1, 2), "x and z": (0, 2, 1), "z and y": (2, 1, 0)}
    for panel, (name, (*shown, unseen)) in zip(panels, planes.items(), strict=True):
        near = abs(samples[:, unseen] - point[unseen]) < _SLAB * (high - low).max()
        slab = parts[abs(levels - point[across]).argmin()] if unseen == across else samples[near]
        canvas = canvas_for(np.array([low, high])[:, shown], side=450)
        picture = tinted((_ink(slab[:, shown], slab[:, 3], canvas, reach[shown], bool(first.image)), "0.05"))
        if atlas is not None and first.is_in_atlas:
            regions = atlas.roll_up(_ids_on(canvas, shown, slab, unseen, atlas), depth=depth)
            picture[borders(regions)] = tinted((np.ones(1), SECTION))
        panel.imshow(picture, extent=canvas.extent)
        finish(panel, canvas, name.capitalize() if first.is_in_atlas else name, target_um(first))
    return panels


def _ids_on(canvas: Image, shown: list[int], slab: np.ndarray, unseen: int, atlas: Atlas) -> np.ndarray:
    """The regions on the plane that fits the slab best, since a section is tilted."""
    positions = np.zeros((*canvas.array.shape, 3))
    positions[..., shown] = canvas._centres()
    if len(slab):
        positions[..., [unseen]] = Linear.through(slab[:, shown].astype(float), slab[:, [unseen]])(canvas._centres())
    return atlas.ids_at(positions)


def orthogonal(
    adata: Any,
    atlas: Atlas | None = None,
    *,
    through: ArrayLike | None = None,
    depth: int = 4,
    key: str | None = None,
    transform: Given = None,
    z: ArrayLike | None = None,
    ax: Panels | None = None,
) -> list[Axes]:
    """Three cuts `through` one point of a rebuilt stack, with the outlines of an `atlas`'s regions at `depth`.

    `z` gives the sections' depths, if `transform` lists the fits of :func:`stwarp.register_stack`.
    """
    return draw_orthogonal(views_of(adata, key, transform), atlas, through, z, depth, new_panels(ax, 3))
