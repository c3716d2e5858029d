"""What is done with a fit."""

from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import shapely
from scipy import ndimage

import stwarp as st
from generated import ATLAS, RNG, cells, multiplied, section, transform
from measuring import drawn, measure


def carrying():
    import SimpleITK as sitk

    fit, xy = transform(), multiplied(section(91), 100)[0].astype(float)
    field = fit.displacement()
    planes = np.moveaxis(field.array, -1, 0).copy()

    def with_scipy():
        index = ((xy - field.origin) / field.spacing).T[::-1]
        return xy + np.stack([ndimage.map_coordinates(plane, index, order=1) for plane in planes], axis=1)

    measure("`Transform.apply`, 10 million points", partial(fit.apply, xy), 3)
    measure("SciPy's `map_coordinates` on the same field", with_scipy, 2)
    measure("`Transform.jacobian`, 1 million points", partial(fit.jacobian, xy[::10]))
    part = pd.DataFrame(xy[::5], columns=["x", "y"])
    lazy = dd.from_map(lambda number: part.copy(), range(50), meta=part[:0])
    measure("`tl.apply`, 100 million transcripts, lazily", lambda: st.tl.apply(lazy, fit)["x_aligned"].mean().compute())
    shapes = pd.DataFrame({"geometry": shapely.buffer(shapely.points(xy[::50]), 5, quad_segs=3)})
    measure("`tl.apply`, 200,000 polygons", partial(st.tl.apply, shapes, fit))

    tile, low, width = RNG.integers(256, size=(2000, 2000, 3), dtype=np.uint8), xy.min(axis=0), np.ptp(xy, axis=0).max()
    for name, array in (("6,000", np.tile(tile, (3, 3, 1))), ("30,000", da.tile(da.from_array(tile), (15, 15, 1)))):
        image = st.Image(array, width / len(array), tuple(low))
        like = st.Image(array, image.spacing, tuple(fit.apply(xy[::1000]).mean(axis=0) - width / 2))
        if isinstance(array, np.ndarray):
            measure(f"`warp_image`, {name} × {name} RGB", partial(fit.warp_image, image, like=like))
            fit.inverse.save_displacement("back.nrrd")
            back = sitk.DisplacementFieldTransform(sitk.ReadImage("back.nrrd", sitk.sitkVectorFloat64))
            moving, canvas = (sitk.GetImageFromArray(array, isVector=True) for _ in range(2))
            for theirs, mine in ((moving, image), (canvas, like)):
                theirs.SetSpacing(mine.spacing)
                theirs.SetOrigin(mine.origin)
            measure("SimpleITK's `Resample` of the same", partial(sitk.Resample, moving, canvas, back))
        else:
            measure(
                f"`warp_image`, {name} × {name} RGB, to a file",
                partial(fit.warp_image(image, like=like).write, "a.tif"),
            )


def after_the_fit():
    for name, times in (("100,000", 1), ("1 million", 10)):
        source, target = cells(91, times), cells(92, times)
        st.tl.align(source, target, features="density")
        st.tl.align_atlas(source, ATLAS, um_per_unit=1)
        marks = source.obsm["spatial"][:20], source.obsm["spatial_aligned"][:20]
        jobs = {
            "tl.transfer": partial(st.tl.transfer, source, target, "true_region"),
            "tl.roll_up": partial(st.tl.roll_up, source, ATLAS, depth=1),
            "get.transform": partial(st.get.transform, source),
            "get.volume": partial(st.get.volume, source, ATLAS, "Gene1"),
            "get.pseudospots": partial(st.get.pseudospots, source, target[:5000]),
            "get.shared_pixels": partial(st.get.shared_pixels, source, target),
            "metrics.landmark_error": partial(st.metrics.landmark_error, source, marks),
            "metrics.distortion": partial(st.metrics.distortion, source),
            "metrics.gene_similarity": partial(st.metrics.gene_similarity, source, target),
            "metrics.label_agreement": partial(st.metrics.label_agreement, source, target, "true_region"),
            "metrics.composition": partial(st.metrics.composition, source, "true_region"),
            "metrics.replicate_distance": partial(st.metrics.replicate_distance, source, source, "true_region"),
            "metrics.region_entropy": partial(st.metrics.region_entropy, source, "true_region"),
            **{
                f"pl.{p.__name__}": drawn(p, source, target)
                for p in (st.pl.alignment, st.pl.before_after, st.pl.checkerboard)
            },
            **{
                f"pl.{p.__name__}": drawn(p, source)
                for p in (st.pl.deformation, st.pl.jacobian, st.pl.weights, st.pl.convergence)
            },
            **{f"pl.{p.__name__}": drawn(p, source, ATLAS) for p in (st.pl.atlas, st.pl.plane)},
            "pl.gene": drawn(st.pl.gene, source, target, "Gene1"),
            "Picker": partial(st.Picker, source, target),
        }
        for function, job in jobs.items():
            measure(f"`{function}`, {name} cells", job)
