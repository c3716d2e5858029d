"""elastix and ANTs on a pair of point clouds. Neither searches for a pose, so both get the sections upright."""

import subprocess
import tempfile

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

PIXELS = 256


def _mapped(source, target, displacement_of):
    low, span = target.min(axis=0), np.ptp(target, axis=0).max()
    pixel = 1.3 * span / PIXELS
    source, target = ((xy - low) / pixel + 0.1 * PIXELS for xy in (source, target))
    images = []
    for xy in (source, target):
        counts = np.histogram2d(*xy.T[::-1], PIXELS, [[-0.5, PIXELS - 0.5]] * 2)[0]
        blurred = ndimage.gaussian_filter(counts, 1.5)
        images.append((blurred / blurred.max()).astype(np.float32))
    field = displacement_of(*images)
    moves = np.transpose([ndimage.map_coordinates(field[..., axis], source.T[::-1], order=1) for axis in (0, 1)])
    return (source + moves - 0.1 * PIXELS) * pixel + low


def elastix(source, target):
    """Its default affine and B-spline maps."""
    import itk

    def displacement_of(*arrays):
        fixed, moving = map(itk.image_from_array, arrays)
        maps = itk.ParameterObject.New()
        maps.AddParameterMap(maps.GetDefaultParameterMap("affine", 3))
        maps.AddParameterMap(maps.GetDefaultParameterMap("bspline", 3, 24.0))
        found = itk.elastix_registration_method(fixed, moving, parameter_object=maps, log_to_console=False)[1]
        with tempfile.TemporaryDirectory() as folder:
            return itk.array_from_image(itk.transformix_deformation_field(moving, found, output_directory=folder))

    return _mapped(source, target, displacement_of)


def ants(source, target):
    """The affine and SyN stages that ANTsPy runs by default. ANTsPy itself has no build for this Python."""
    commands = (
        "antsRegistration -d 2 -r [fixed.nii,moving.nii,1] -o fit -u 0 -z 1 --float 1"
        " -m mattes[fixed.nii,moving.nii,1,32,regular,0.2] -t Affine[0.25] -c 2100x1200x1200x0 -s 3x2x1x0 -f 4x2x2x1"
        " -m mattes[fixed.nii,moving.nii,1,32] -t SyN[0.2,3,0] -c [40x20x0,1e-7,8] -s 2x1x0 -f 4x2x1",
        "antsApplyTransforms -d 2 -r fixed.nii -t fit1Warp.nii.gz -t fit0GenericAffine.mat -o [whole.nii,1]",
    )

    def displacement_of(*arrays):
        with tempfile.TemporaryDirectory() as folder:
            for name, array in zip(("fixed", "moving"), arrays, strict=True):
                sitk.WriteImage(sitk.GetImageFromArray(array), f"{folder}/{name}.nii")
            for command in commands:
                subprocess.run(command.split(), cwd=folder, check=True)
            return sitk.GetArrayFromImage(sitk.ReadImage(f"{folder}/whole.nii"))

    return _mapped(source, target, displacement_of)
