"""Generated inputs with known answers."""

from dataclasses import dataclass

import anndata as ad
import numpy as np
from scipy import ndimage

import stwarp as st

MIDLINE = 41.5 * 80
SIDE = 420
PIXELS = np.indices((SIDE, SIDE))[::-1].transpose(1, 2, 0).astype(float)
INNER = PIXELS[40:-40:5, 40:-40:5].reshape(-1, 2)


def error(found, truth):
    return float(np.median(np.linalg.norm(found - truth, axis=1)))


def rotation(degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def cells(xy, **kwargs):
    adata = ad.AnnData(shape=(len(xy), 0)) if not kwargs else ad.AnnData(**kwargs)
    adata.obsm["spatial"] = np.array(xy)
    return adata


@dataclass
class Sections:
    """A bent section, an unbent one from the same cut, and where the first one's cells belong on the second."""

    source: ad.AnnData
    target: ad.AnnData
    truth: np.ndarray

    @classmethod
    def of(cls, atlas, **options):
        source = st.datasets.toy_section(atlas, distortion=120, rng=1, **options)
        target = st.datasets.toy_section(atlas, distortion=0, rng=2, **options)
        target.obsm["spatial"] = target.obsm["truth"][:, [2, 1]]
        return cls(source, target, source.obsm["truth"][:, [2, 1]])

    @property
    def xy(self):
        return self.source.obsm["spatial"]

    @property
    def target_xy(self):
        return self.target.obsm["spatial"]

    def error(self, transform):
        return error(transform.apply(self.xy), self.truth)


def bent(xy, rms):
    """A smooth warp and a rigid motion."""
    unit = (xy - xy.mean(axis=0)) / xy.std()
    unit = unit / np.ptp(unit, axis=0).max() * 4
    return (xy + rms * np.sin(unit[:, ::-1] + [0.5, 1.5])) @ rotation(50) + [3000, -500]


def stain(atlas, level=2800.0, pixel=20.0):
    """The reference's plane as a grey image from 0 to 1, in (ML, DV) µm."""
    dv, ml = np.mgrid[0:4800:pixel, 0:6720:pixel]
    plane = ndimage.map_coordinates(atlas.reference, np.array([np.full_like(dv, level), dv, ml]) / 80, order=1)
    return np.clip(plane / 3 + np.random.default_rng(0).normal(0.02, 0.01, plane.shape), 0, 1)


def brightfield(grey):
    """Purple on off-white."""
    return (240 * np.exp(-2 * grey[..., None] * [0.6, 1.0, 0.3])).astype(np.uint8)


def spots(adata, pitch=100.0):
    """Cells summed into a hexagonal lattice."""
    from scipy.spatial import cKDTree

    xy = adata.obsm["spatial"]
    row, column = np.indices((110, 100)).reshape(2, -1)
    centres = xy.min(axis=0) + pitch * np.c_[column + row % 2 / 2, row * np.sqrt(3) / 2]
    used, which = np.unique(cKDTree(centres).query(xy)[1], return_inverse=True)
    counts = np.zeros((len(used), adata.n_vars), np.float32)
    if adata.n_vars:
        np.add.at(counts, which, adata.X)
    return cells(centres[used], X=counts, var=adata.var.copy())


def stack(atlas, levels, **options):
    """Sections in one AnnData, with obs "section" and "z"."""
    options = {"n_cells": 10_000} | options
    parts = {
        f"cut/{index}": st.datasets.toy_section(atlas, level=level, rng=index, **options)
        for index, level in enumerate(levels)
    }
    adata = ad.concat(parts, label="section", index_unique="-")
    adata.obs["z"] = np.repeat(np.asarray(levels, float), options["n_cells"])
    return adata


def noise(blur, seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(SIDE, SIDE)), blur)
    return field / field.std()


def sponge():
    """Thin walls around cavities, and a few solid patches."""
    walls = np.exp(-((noise(4, 0) / 0.3) ** 2))
    return np.clip(0.45 * walls + 0.7 * (noise(14, 1) > 0.9), 0, 0.8)


def cut(sponge, wander):
    """An image whose structures have each moved by about `wander` pixels, and where `INNER` lies in `sponge`."""
    places = PIXELS + wander * np.stack([noise(7, 2), noise(7, 3)], axis=-1)
    grey = ndimage.map_coordinates(sponge, places.transpose(2, 0, 1)[::-1], order=1, mode="reflect")
    return st.Image(brightfield(grey)), places[40:-40:5, 40:-40:5].reshape(-1, 2)
