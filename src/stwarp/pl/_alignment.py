import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from stwarp._adapters.sides import Data, Side
from stwarp._adapters.stored import find_record, from_record
from stwarp._values.image import Image
from stwarp._values.resampling import resample
from stwarp.pl._canvas import canvas_for, finish, ink, new_axes

_SECTION, _REFERENCE = "#ff8c1a", "#1a8cff"


def _image_ink(image: Image, canvas: Image) -> np.ndarray:
    stride = max(image.array.shape[:2]) // 1500 + 1
    pixels = image.array[::stride, ::stride].astype(np.float32)
    grey = np.nan_to_num(pixels if pixels.ndim == 2 else pixels[..., :3].mean(axis=2))
    low, high = np.quantile(grey, [0.01, 0.99])
    grey = np.clip((grey - low) / max(high - low, 1e-12), 0, 1)
    grey = 1 - grey if np.median(np.r_[grey[0], grey[-1], grey[:, 0], grey[:, -1]]) > 0.5 else grey
    reduced = Image(grey, (image.spacing[0] * stride, image.spacing[1] * stride), image.origin)
    return resample(reduced, lambda xy: xy, canvas, labels=False, fill=0).array


def alignment(adata: AnnData, reference: Data, *, key: str = "spatial_aligned", ax: Axes | None = None) -> Axes:
    """The aligned section in orange over its reference in blue. Where they agree, the picture is grey-green.

    Parameters
    ----------
    adata, reference
        As given to :func:`stwarp.tl.align`.
    key
        The `key_added` of that call.
    ax
        Where to draw.
    """
    entry = find_record(adata, key)[1]
    fixed, moved = Side(reference, "the reference", entry.get("reference_key", key)), Side(adata, "the section", key).xy
    if isinstance(reference, Image):
        left, right, bottom, top = reference.extent
        canvas = canvas_for(moved, np.array([[left, top], [right, bottom]]))
        beneath = _image_ink(reference, canvas)
    else:
        canvas = canvas_for(moved, fixed.xy)
        beneath = ink(fixed.xy, canvas)
    picture = np.ones(3)
    for amount, color in ((beneath, _REFERENCE), (ink(moved, canvas), _SECTION)):
        picture = picture * (1 - amount[..., None] * (1 - np.array(to_rgb(color))))

    ax = new_axes(ax)
    ax.imshow(picture, extent=canvas.extent)
    handles = [Patch(color=_SECTION, label="aligned section"), Patch(color=_REFERENCE, label="reference")]
    ax.legend(handles=handles, loc="lower left", frameon=False)
    title = ""
    if "library_ids" not in entry:
        quality = from_record(adata, key, None).quality
        title = f"By {quality.features}: {quality.overlap:.0%} overlap" + (", mirrored" if quality.mirrored else "")
    return finish(ax, canvas, title, fixed.um_per_unit)
