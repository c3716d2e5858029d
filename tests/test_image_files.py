import numpy as np
import PIL.Image
import pytest
import tifffile

import stwarp as st

RGB = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)


@pytest.mark.parametrize("name", ["a.png", "a.TIFF"])
@pytest.mark.parametrize(
    "array", [RGB, RGB[..., 0], RGB[..., 0].astype(np.uint16) * 257, np.dstack([RGB, RGB[..., 0]])]
)
def test_pixels_come_back_and_print_resolution_is_no_pixel_size(tmp_path, name, array):
    PIL.Image.fromarray(array).save(tmp_path / name, dpi=(300, 300))
    image = st.Image.read(tmp_path / name)
    np.testing.assert_array_equal(image.array, array)
    assert (image.spacing, image.origin, image.um_per_unit) == ((1, 1), (0, 0), None)


def test_palettes_become_colours(tmp_path):
    indexed = PIL.Image.fromarray(RGB).quantize(8)
    indexed.save(tmp_path / "a.png")
    np.testing.assert_array_equal(st.Image.read(tmp_path / "a.png").array, indexed.convert("RGB"))


def test_an_ome_pyramid_is_read_at_the_level_needed_in_microns(tmp_path):
    planes = np.moveaxis(np.dstack([RGB, RGB[..., :2]]), 2, 0)
    size = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(planes, subifds=2, metadata={"axes": "CYX", **size})
        for step in (2, 4):
            file.write(planes[:, ::step, ::step], subfiletype=1)
    image = st.Image.read(tmp_path / "a.ome.tif", side=40)
    np.testing.assert_array_equal(image.array[..., :3], RGB[::2, ::2])
    assert (image.spacing, image.origin, image.um_per_unit) == ((1, 1), (0.25, 0.25), 1)
    assert st.Image.read(tmp_path / "a.ome.tif").extent == image.extent


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": (5000, 5000), "resolutionunit": "CENTIMETER"},
        {"resolution": (0.5, 0.5), "imagej": True, "metadata": {"unit": "um"}},
    ],
)
def test_pixel_size_from_tiff_tags(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", RGB, **options)
    assert st.Image.read(tmp_path / "a.tif").spacing == pytest.approx((2, 2))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_a_truncated_file_is_named(tmp_path, name):
    PIL.Image.fromarray(RGB).save(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:900])
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        st.Image.read(tmp_path / name)


def test_channels_first_is_named():
    with pytest.raises(ValueError, match="channels last"):
        st.Image(np.moveaxis(RGB, 2, 0))
