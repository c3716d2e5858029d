import pytest
import torch
from tissue import brightfield, error, stack, stain

import stwarp as st

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

TENTH_OF_A_PIXEL = 5  # µm


@pytest.mark.parametrize("kind", ["genes", "image", "landmarks", "rigid"])
def test_pairs_agree_with_the_cpu(with_genes, atlas, kind):
    target = st.Image(brightfield(stain(atlas)), 20) if kind == "image" else with_genes.target
    options = {"landmarks": {"landmarks": (with_genes.xy[:5], with_genes.truth[:5])}, "rigid": {"model": "rigid"}}.get(
        kind, {}
    )
    fits = [st.register(with_genes.source, target, device=device, **options) for device in ("cpu", "cuda")]
    assert error(*(fit.apply(with_genes.xy) for fit in fits)) < TENTH_OF_A_PIXEL


@pytest.mark.parametrize("z_key", [None, "z"])
def test_placements_agree_with_the_cpu(atlas, z_key):
    adata = stack(atlas, [2000, 2500, 3300])
    options = {"library_key": "section", "z_key": z_key, "um_per_unit": 1, "copy": True}
    results = [st.tl.align_atlas(adata, atlas, device=device, **options).obsm["atlas"] for device in ("cpu", "cuda")]
    assert error(*results) < TENTH_OF_A_PIXEL


def test_stacks_agree_with_the_cpu(atlas):
    adata = stack(atlas, [2400, 2480, 2560])
    results = [st.tl.align_stack(adata, library_key="section", device=device, copy=True) for device in ("cpu", "cuda")]
    assert error(*(result.obsm["spatial_aligned"] for result in results)) < TENTH_OF_A_PIXEL
