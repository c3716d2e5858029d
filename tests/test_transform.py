import anndata as ad
import numpy as np
import pytest

import stwarp as st
from stwarp._adapters.sides import Side
from stwarp._adapters.stored import to_record
from tissue import cells, error


def test_inverse_agrees_to_a_hundredth_of_a_pixel_and_nothing_folds(fitted):
    sections, transform = fitted
    finest_pixel = 4500 / 130
    assert error(transform.inverse.apply(transform.apply(sections.xy)), sections.xy) < 0.01 * finest_pixel
    far = sections.xy.mean(axis=0) + np.random.default_rng(0).normal(0, 8000, (5000, 2))
    assert error(transform.inverse.apply(transform.apply(far)), far) < 0.01 * finest_pixel
    assert transform.jacobian(np.r_[sections.xy, far]).min() > 0.3


def test_jacobian_is_the_ratio_of_areas(fitted):
    sections, transform = fitted
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    for centre in sections.xy[:5]:
        x, y = transform.apply(centre + 40 * np.c_[np.cos(angles), np.sin(angles)]).T
        area = (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2
        assert transform.jacobian(centre) == pytest.approx(area / (np.pi * 40**2), rel=0.02)


def test_apply_keeps_shape_and_checks_it(fitted):
    transform = fitted[1]
    assert transform.apply(np.zeros((3, 4, 2))).shape == (3, 4, 2)
    assert transform.apply(np.zeros((0, 2))).shape == (0, 2)
    with pytest.raises(ValueError, match=r"\(n, 2\)"):
        transform.apply(np.zeros((5, 3)))


def test_a_warped_image_follows_the_points(fitted):
    sections, transform = fitted
    origin = sections.xy.min(axis=0)
    positions = origin + 25 * np.stack(np.meshgrid(np.arange(300), np.arange(280)), axis=-1)
    warped = transform.warp_image(st.Image(positions, 25, tuple(origin)), fill=np.nan)
    rows, columns = np.nonzero(np.isfinite(warped.array[..., 0]))
    assert 0.3 < len(rows) / warped.array[..., 0].size < 1
    assert (
        error(transform.apply(warped.array[rows, columns]), warped.origin + np.c_[columns, rows] * warped.spacing) < 0.5
    )

    ids = np.where(positions[..., 0] > positions[..., 0].mean(), 614_454_277, 614_454_271).astype(np.uint32)
    labels = transform.warp_image(st.Image(ids, 25, tuple(origin)), like=warped, labels=True)
    assert set(np.unique(labels.array)) == {0, 614_454_271, 614_454_277}


def test_saving_and_loading(fitted, tmp_path):
    sections, transform = fitted
    transform.save(tmp_path / "fit.stwarp")
    loaded = st.Transform.load(tmp_path / "fit.stwarp")
    np.testing.assert_array_equal(loaded.apply(sections.xy), transform.apply(sections.xy))
    np.testing.assert_array_equal(loaded.overlap(sections.xy), transform.overlap(sections.xy))
    assert loaded.quality == transform.quality
    assert [path.name for path in tmp_path.iterdir()] == ["fit.stwarp"]
    (tmp_path / "cut").write_bytes((tmp_path / "fit.stwarp").read_bytes()[:999])
    with pytest.raises(ValueError, match="cut off"):
        st.Transform.load(tmp_path / "cut")


@pytest.fixture
def stored(fitted):
    adata = cells(fitted[0].xy)
    adata.uns["spatial_aligned"] = to_record([Side(adata, "")], [fitted[1]])
    return adata


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_a_record_survives_files_and_subsetting(fitted, stored, kind, tmp_path):
    getattr(stored, f"write_{kind}")(tmp_path / f"a.{kind}")
    loaded = st.get.transform(getattr(ad, f"read_{kind}")(tmp_path / f"a.{kind}")[:10])
    np.testing.assert_array_equal(loaded.apply(fitted[0].xy), fitted[1].apply(fitted[0].xy))
    assert loaded.quality == fitted[1].quality


def test_missing_damaged_and_newer_records_are_refused(stored):
    with pytest.raises(KeyError, match=r"uns\['other'\].*\['spatial_aligned'\]"):
        st.get.transform(stored, "other")
    del stored.uns["spatial_aligned"]["steps"]["1"]["velocity"]
    with pytest.raises(ValueError, match="whole stwarp transform"):
        st.get.transform(stored)
    stored.uns["spatial_aligned"]["format"] = 2
    with pytest.raises(ValueError, match="newer stwarp"):
        st.get.transform(stored)
