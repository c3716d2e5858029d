"""What each command does."""

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from typing import Any

import anndata
import pandas as pd

import stwarp as st
from stwarp._adapters import documents
from stwarp._adapters.carrying import carried_features
from stwarp._adapters.cells import as_cells, joined_cells
from stwarp._adapters.documents import format_of, read, read_section, spots_on_tissue, stem_of
from stwarp._extras import require
from stwarp._files.cell_tables import read_cells_in_parts, write_cells
from stwarp._files.polygons import write_features
from stwarp.cli._options import atlas_of, options_for, require_outputs


def run(given: Namespace) -> int:
    """The exit code of the command that is named."""
    # AnnData's check for repeated names takes a second for a million cells, and only warns.
    with anndata.settings.override(check_uniqueness=False):
        return globals()[given.command](given) or 0


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _finish(given: Namespace, fits: Mapping[str, st.Transform], write_result: Callable[[], None]) -> None:
    if format_of(given.out) == "fit":
        documents.write_fits(given.out, fits)
    else:
        write_result()
    if given.transform:
        documents.write_fits(given.transform, fits)
    for name, fit in fits.items():
        print(fit if len(fits) == 1 else f"{name}: {fit.quality._summary()}")
    _say(f"Wrote {given.out}")


def _finish_cells(given: Namespace, data: Any, source: Path, key: str) -> None:
    table_key = given.table_key[0] if isinstance(given.table_key, list) else given.table_key
    with_names = format_of(source) != "table"
    fits = st.get.transforms(data, key)
    _finish(given, fits, lambda: documents.write_cells_to(given.out, data, key, table_key, with_names))


def align(given: Namespace) -> None:
    require_outputs(given, given.source)
    _say(f"Aligning {given.source} to {given.target}")
    source = read_section(given.source)
    is_one_store = format_of(given.source) == "zarr" and given.source.resolve() == given.target.resolve()
    target = source if is_one_store else read_section(given.target)
    options = options_for(st.register, given)
    options["mask"] = spots_on_tissue(source), spots_on_tissue(target)
    if not isinstance(source, st.Image | pd.DataFrame):
        st.tl.align(source, target, **options)
        _finish_cells(given, source, given.source, "spatial_aligned")
        return
    fit = st.register(source, target, **options)

    def write_result() -> None:
        if isinstance(source, st.Image):
            like = read(given.target) if isinstance(target, st.Image) else None
            fit.warp_image(read(given.source), like=like).write(given.out)
        else:
            _write_applied(given, source, fit, {})

    _finish(given, {"section": fit}, write_result)


def _several(given: Namespace, on_cells: Callable[..., Any], on_images: Callable[..., Any], *atlas: st.Atlas) -> None:
    """The files are sections, or one file holds them all."""
    paths, names = given.sections, [stem_of(path) for path in given.sections]
    names = names if len(set(names)) == len(names) else [str(path) for path in paths]
    if len(set(names)) < len(names):
        raise ValueError(f"{max(names, key=names.count)} is listed more than once.")
    if given.z and len(given.z) != len(paths):
        raise ValueError(f"--z needs one depth for each of the {len(paths)} files.")
    sections = [read_section(path) for path in paths]
    if all(isinstance(section, st.Image) for section in sections):
        if format_of(given.out) != "fit" and not (atlas and len(paths) == 1):
            raise ValueError("Write the fits of several images to an .npz file, and then use `stwarp apply`.")
        fits = on_images(sections, *atlas, z=given.z, **options_for(on_images, given))
        named = dict(zip(names, fits, strict=True))
        _finish(given, named, lambda: atlas[0].annotate(fits[0], sections[0]).write(given.out))
        return
    options, spatial_key = options_for(on_cells, given), given.spatial_key or "spatial"
    if len(paths) == 1:
        data = as_cells(sections[0], spatial_key)
    elif given.library_key or not all(isinstance(section, anndata.AnnData | pd.DataFrame) for section in sections):
        raise ValueError("Several files must all be images, or all be cells, with one section in each.")
    else:
        data, label = joined_cells(dict(zip(names, sections, strict=True)), spatial_key)
        options |= {"library_key": label} | ({"z_key": dict(zip(names, given.z, strict=True))} if given.z else {})
    on_cells(data, *atlas, mask=spots_on_tissue(data), **options)
    _finish_cells(given, data, paths[0], "atlas" if atlas else "spatial_aligned")


def atlas(given: Namespace) -> None:
    require_outputs(given, given.sections[0])
    _say("Reading the atlas and the sections")
    _several(given, st.tl.align_atlas, st.register_atlas, *filter(None, [atlas_of(given, "allen")]))


def stack(given: Namespace) -> None:
    require_outputs(given, given.sections[0])
    _say("Reading the sections")
    _several(given, st.tl.align_stack, st.register_stack)


def _write_applied(given: Namespace, data: Any, fit: Any, options: dict[str, Any]) -> None:
    is_table = isinstance(data, pd.DataFrame)
    if is_table and format_of(given.out) == "table" and isinstance(fit, st.Transform):
        write_cells(given.out, [st.tl.apply(data, fit, **options)])
        return
    data = as_cells(data, options.get("spatial_key", "spatial"))
    st.tl.apply(data, fit, **options)
    one = fit if isinstance(fit, st.Transform) else next(iter(fit.values()))
    key = "atlas" if one.dimensions[1] == 3 else "spatial_aligned"
    documents.write_cells_to(given.out, data, key, None, with_names=not is_table)


def _chosen_fits(given: Namespace) -> st.Transform | dict[str, st.Transform]:
    is_file = format_of(given.fit) == "fit"
    fits = documents.read_fits(given.fit) if is_file else st.get.transforms(read(given.fit), given.key)
    fits = {name: fit.inverse if given.inverse else fit for name, fit in fits.items()}
    if given.library_key:
        return fits
    if (given.section is not None or len(fits) > 1) and given.section not in fits:
        raise KeyError(f"Name a section of {given.fit} with --section: one of {list(fits)}.")
    fit = fits.get(given.section) or next(iter(fits.values()))
    if fit.quality.refused:
        raise st.AlignmentError(f"This section has no fit. {fit.quality.refused}")
    return fit


def apply(given: Namespace) -> None:
    require_outputs(given, given.data)
    _say(f"Applying {given.fit} to {given.data}")
    fit, kind = _chosen_fits(given), format_of(given.data)
    options = options_for(st.tl.apply, given)
    options |= {"atlas": atlas_of(given), "like": given.like and read(given.like)}
    if kind == "image":
        st.tl.apply(read(given.data), fit, **options).write(given.out)
    elif kind == "polygons":
        if not isinstance(fit, st.Transform) or fit.dimensions != (2, 2):
            raise ValueError("Polygons take one fit between two sections.")
        write_features(given.out, carried_features(read(given.data), fit))
    elif kind == "table" == format_of(given.out) and isinstance(fit, st.Transform):
        write_cells(given.out, (st.tl.apply(part, fit, **options) for part in read_cells_in_parts(given.data)))
    else:
        _write_applied(given, read(given.data), fit, options)
    _say(f"Wrote {given.out}")


def cohort(given: Namespace) -> int:
    from stwarp._jobs.job import aligner_for

    if given.reference and (given.atlas or given.atlas_files):
        raise ValueError("Give either --reference or an atlas.")
    target = given.reference or atlas_of(given)
    function = aligner_for(target)
    is_file = given.scheduler and Path(given.scheduler).is_file()
    address = {"scheduler_file" if is_file else "address": given.scheduler}
    with require("distributed", "distributed").Client(**address) if given.scheduler else nullcontext() as client:
        table = st.align_cohort(given.sections, target, given.out, client=client, **options_for(function, given))
    for name, row in table.iterrows():
        print(f"{name}: {row['status']}. {row['message']}".strip())
    return 1 if (table["status"] == "failed").any() else 3 if (table["status"] == "refused").any() else 0


def report(given: Namespace) -> None:
    require_outputs(given, None)
    target = read_section(given.reference) if given.reference else atlas_of(given)
    st.report(given.sections, target, given.out, key=given.key)
    _say(f"Wrote {given.out}")


def demo(given: Namespace) -> None:
    from stwarp.cli import _demo

    folders = (Path("stwarp_demo" if number == 1 else f"stwarp_demo_{number}") for number in count(1))
    _demo.run(next(folder for folder in folders if not folder.exists()))
