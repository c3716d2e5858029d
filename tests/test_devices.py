from contextlib import nullcontext

import numpy as np
import pytest
import torch

import stwarp as st
from pretend_device import DEVICE, PretendDevice
from stwarp._adapters import pairing
from stwarp._core import memory
from stwarp._registration import search
from tissue import INNER, Sections, brightfield, cut, error, sponge, stack, stain

TENTH_OF_A_PIXEL = 5  # µm


def pair(atlas, device, **options):
    sections = Sections.of(atlas, genes=True, n_cells=6000)
    return st.register(sections.source, sections.target, device=device, **options).apply(sections.xy)


def image(atlas, device):
    xy = Sections.of(atlas).xy
    return st.register(xy, st.Image(brightfield(stain(atlas))[:, :200], 20), device=device).apply(xy)


def stains(atlas, device):
    tissue = sponge()
    return st.register(cut(tissue, 3.5)[0], st.Image(brightfield(tissue)), init=0, device=device).apply(INNER) * 20


def guided(atlas, device):
    sections = Sections.of(atlas, genes=True, n_cells=6000)
    return pair(atlas, device, landmarks=(sections.xy[:5], sections.truth[:5]), model="rigid")


def by_the_papers(atlas, device):
    settings = st.Settings(order=2, sigma_m=0.8, sigma_b=0.3, sigma_a=3, background_mean=(0,), artifact_mean=(1, 0))
    return pair(atlas, device, settings=settings)


def placed(atlas, device, **options):
    adata = stack(atlas, [2000, 2500, 3300])
    st.tl.align_atlas(adata, atlas, library_key="section", um_per_unit=1, device=device, **options)
    return adata.obsm["atlas"]


def brain(atlas, device):
    return placed(atlas, device, z_key="z", known_regions=("true_region", {"L2": "L2"}))


def rebuilt(atlas, device):
    adata = stack(atlas, [2400, 2480, 2560])
    return st.tl.align_stack(adata, library_key="section", device=device, copy=True).obsm["spatial_aligned"]


JOBS = [pair, image, stains, guided, by_the_papers, placed, brain, rebuilt]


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


@pytest.fixture
def small_card(monkeypatch):
    """A card that is found, and on which the first tensor already fails."""

    def prepare(sides, features, device):
        if device.type == "cuda":
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
        return on_the_cpu(sides, features, device)

    on_the_cpu = pairing.prepare
    monkeypatch.setattr(pairing, "prepare", prepare)
    for name, answer in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())


def test_auto_leaves_a_full_card_for_the_cpu(atlas, small_card, caplog):
    np.testing.assert_array_equal(pair(atlas, "auto"), pair(atlas, "cpu"))
    assert "too little free memory" in caplog.text
    with pytest.raises(torch.cuda.OutOfMemoryError):
        pair(atlas, "cuda")
    with pytest.raises(ValueError, match="no such CUDA device"):
        pair(atlas, "cuda:1")


def test_batches_shrink_with_the_free_memory(monkeypatch):
    def batch(free, reserved):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda card: (free, 80e9))
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda card: reserved)
        monkeypatch.setattr(torch.cuda, "memory_allocated", lambda card: 0)
        return memory.values_at_once(torch.device("cuda", 0))

    assert batch(2**28, 0) < batch(2**28, 2**28) == batch(2**29, 0) < batch(2**35, 0) == batch(2**36, 0)


def test_the_size_of_a_batch_does_not_change_the_result(atlas, monkeypatch):
    usual = placed(atlas, "cpu")
    monkeypatch.setattr(search, "values_at_once", lambda device: 0)
    assert error(placed(atlas, "cpu"), usual) < TENTH_OF_A_PIXEL


@pytest.mark.parametrize("for_one_backend", [False, True])
def test_settings_for_training_models_neither_reach_a_fit_nor_are_lost(atlas, monkeypatch, for_one_backend):
    usual, align, seen, card = pair(atlas, "cpu"), pairing.align_pair, [], torch.backends.cuda.matmul
    monkeypatch.setattr(pairing, "align_pair", lambda *a: seen.append(card.fp32_precision) or align(*a))
    try:
        if for_one_backend:
            card.fp32_precision = "tf32"
        else:
            torch.set_float32_matmul_precision("medium")
        with torch.autocast("cpu"):
            np.testing.assert_array_equal(pair(atlas, "cpu"), usual)
        assert (seen, card.fp32_precision) == (["ieee"], "tf32")
        assert for_one_backend or torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
