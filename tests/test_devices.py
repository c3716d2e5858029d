import numpy as np
import pytest
import torch

import stwarp as st
from pretend_device import DEVICE, PretendDevice
from tissue import Sections, brightfield, error, stack, stain

TENTH_OF_A_PIXEL = 5  # µm


def pair(atlas, device, **options):
    sections = Sections.of(atlas, genes=True, n_cells=6000)
    return st.register(sections.source, sections.target, device=device, **options).apply(sections.xy)


def image(atlas, device):
    xy = Sections.of(atlas).xy
    return st.register(xy, st.Image(brightfield(stain(atlas))[:, :200], 20), device=device).apply(xy)


def guided(atlas, device):
    sections = Sections.of(atlas, genes=True, n_cells=6000)
    return pair(atlas, device, landmarks=(sections.xy[:5], sections.truth[:5]), model="rigid")


def placed(atlas, device, **options):
    adata = stack(atlas, [2000, 2500, 3300])
    st.tl.align_atlas(adata, atlas, library_key="section", um_per_unit=1, device=device, **options)
    return adata.obsm["atlas"]


def brain(atlas, device):
    return placed(atlas, device, z_key="z", known_regions=("true_region", {"L2": "L2"}))


def rebuilt(atlas, device):
    adata = stack(atlas, [2400, 2480, 2560])
    return st.tl.align_stack(adata, library_key="section", device=device, copy=True).obsm["spatial_aligned"]


JOBS = [pair, image, guided, placed, brain, rebuilt]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("job", JOBS)
def test_cuda_agrees_with_the_cpu(atlas, job):
    assert error(job(atlas, "cuda"), job(atlas, "cpu")) < TENTH_OF_A_PIXEL


@pytest.mark.parametrize("job", JOBS)
def test_devices_are_never_mixed(job):
    with PretendDevice():
        assert np.isfinite(job(st.datasets.toy_atlas(), DEVICE)).all()


def test_the_pretend_device_notices_mixing():
    with PretendDevice(), pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device=DEVICE).exp() + torch.ones(2)
