"""Decide what the sides are compared by, and build sections that carry it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stwarp._adapters.sides import Side
from stwarp._core.features import PLAIN, Look
from stwarp._core.raster import Kind
from stwarp._errors import AlignmentError, UnusableSection
from stwarp._registration.channels import Measured, Table, joint_channels, shared_columns, total_counts
from stwarp._registration.options import Options, Progress
from stwarp._registration.pictures import from_image
from stwarp._registration.points import from_points
from stwarp._registration.section import Section
from stwarp._values.image import Image

Features = str | Sequence[str]

_FEWEST_SHARED_GENES = 3  # for "auto"; fewer could be a chance likeness of names
_OWN_CHANNELS = 5
_GRAIN = 1.5  # point spacings; means of measurements stay useful at a finer scale than counts of points
_GENE_LOOK = Look(evenness=0.3, surround=25.0)  # slow changes of expression are anatomy, unlike those of density


@dataclass(frozen=True)
class Prepared:
    """The first `shared` channels mean the same in every section; `description` says what they all are."""

    sections: list[Section]
    shared: int
    description: str

    def noted_in(self, options: Options, progress: Progress) -> Options:
        return replace(options, shared=self.shared, features=self.description, progress=progress)


def _points(side: Side, device: torch.device) -> Section:
    if ("points", device) not in side.made:
        counts = None if side.counts is None else side.counts[np.isfinite(side.fitted_xy).all(axis=1)]
        side.made["points", device] = from_points(side.usable_xy, side.name, device, side.um_per_unit, counts)
    return side.made["points", device]


def _picture(side: Side, device: torch.device) -> Section:
    assert side.image is not None
    if ("picture", device) not in side.made:
        mask = side.kept if isinstance(side.data, Image) else None
        side.made["picture", device] = from_image(side.image, mask, side.name, device, side.um_per_unit)
    return side.made["picture", device]


def why_unusable(side: Side, device: torch.device) -> str | None:
    """Why a side shows no tissue, if it does not."""
    try:
        (_picture if isinstance(side.data, Image) else _points)(side, device)
    except UnusableSection as error:
        return str(error)
    return None


def _on_its_own(side: Side, wanted: str, device: torch.device) -> tuple[Section, str]:
    """A section whose first channel is some measure of how much tissue there is."""
    if isinstance(side.data, Image) or (
        side.image and (wanted == "image" or (side.is_lattice and wanted != "density"))
    ):
        return _picture(side, device), "image"
    section = _points(side, device)
    if not side.is_lattice or wanted == "landmarks":
        return section, "density"
    if side.genes is None:
        raise AlignmentError(
            f"The points of {side.name} are a lattice of spots or bins, which has no density to match, and it has no "
            "genes or image. Add its counts or its image in uns['spatial'], or name a column in `features`."
        )
    return section.with_values(total_counts(Measured(section, side.fitted_xy, side.genes)), 1), "total counts"


def _named_tables(sides: Sequence[Side], keys: list[str]) -> dict[str, list[Table]]:
    """For each thing asked for, a table from every side."""
    groups: dict[str, list[Table]] = {}
    genes = []
    for key in keys:
        tables = [side.genes if key == "expression" else side.table(key) for side in sides]
        if any(tables) or key == "expression":
            if lacking := [side.name for side, table in zip(sides, tables, strict=True) if table is None]:
                raise KeyError(f"There {'are no genes' if key == 'expression' else f'is no {key!r}'} in {lacking[0]}.")
            groups[key] = list(filter(None, tables))
        else:
            genes.append(key)
    if genes:
        groups[f"{len(genes)} genes" if len(genes) > 1 else genes[0]] = [chosen_genes(side, genes) for side in sides]
    return groups


def chosen_genes(side: Side, names: list[str]) -> Table:
    table = side.genes
    known = {} if table is None else {name.upper(): index for index, name in enumerate(table.names)}
    known |= {} if table is None else {name: index for index, name in enumerate(table.names)}
    if table is None or (missing := [name for name in names if name not in known and name.upper() not in known]):
        wrong = names[0] if table is None else missing[0]
        raise KeyError(f"`features` names {wrong!r}, which is not a column, an obsm key or a gene of {side.name}.")
    return table.only(np.array([known.get(name, known.get(name.upper())) for name in names]))


def values_of(side: Side, name: str) -> pd.Series:
    """A column or a gene, over the side's rows."""
    if name in side.columns:
        return side.of_section(side.columns[name])
    try:
        gene = chosen_genes(side, [name])
    except KeyError:
        raise KeyError(f"There is no column or gene {name!r} in {side.name}, which has {list(side.columns)}.") from None
    parts = gene.parts(len(side.columns if side.rows is None else side.rows))
    return pd.Series(np.concatenate([np.asarray(gene.read(rows).sum(axis=1), float).ravel() for rows in parts]))


def _with_tables(sides: Sequence[Side], groups: dict[str, list[Table]], device: torch.device) -> Prepared:
    sections = [_points(side, device) for side in sides]
    has_density = not any(side.is_lattice for side in sides)
    joint: list[list[Tensor]] = [[section.raster.values[: int(has_density)]] for section in sections]
    own: list[list[Tensor]] = [[] for _ in sides]
    for tables in groups.values():
        common = shared_columns(tables)
        data = zip(sections, sides, common if len(common[0].names) else tables, strict=True)
        measured = [Measured(section, side.fitted_xy, table) for section, side, table in data]
        if len(common[0].names):
            for channels, found in zip(joint, joint_channels(measured), strict=True):
                channels.append(found)
        else:
            for channels, one in zip(own, measured, strict=True):
                channels += joint_channels([one], _OWN_CHANNELS)
    values = [torch.cat([*first, *second]) for first, second in zip(joint, own, strict=True)]
    description = " and ".join(groups)
    if blank := [side.name for side, channels in zip(sides, values, strict=True) if not len(channels)]:
        raise AlignmentError(f"In {blank[0]}, {description} is the same everywhere, so there is nothing to match.")
    are_genes = all(tables[0].genes for tables in groups.values())
    look = _GENE_LOOK if are_genes else PLAIN
    kind: Kind = "counts" if are_genes and not any(own) else "labels"
    sections = [
        replace(section.with_values(v, int(has_density), kind), grain=_GRAIN * section.spacing, look=look)
        for section, v in zip(sections, values, strict=True)
    ]
    return Prepared(sections, sum(map(len, joint[0])), description)


def prepare(
    sides: Sequence[Side], features: Features, device: torch.device, *, against_atlas: bool = False
) -> Prepared:
    """Sections of all the sides, to be compared with each other or with an atlas."""
    keys = [features] if isinstance(features, str) else list(features)
    if not keys or not all(isinstance(key, str) for key in keys):
        raise TypeError(f"`features` must be a name or a list of names, not {features!r}.")
    wanted = keys[0] if len(keys) == 1 and keys[0] in ("auto", "density", "image", "landmarks") else "tables"
    with_points = [side for side in sides if not isinstance(side.data, Image)]
    if wanted == "image" and not any(side.image for side in sides):
        raise KeyError(f"There is no image of {sides[0].name}: uns['spatial'] holds none with a scale factor for it.")
    if wanted == "tables" and not with_points:
        raise KeyError(f"`features={features!r}` needs points, and there are only images.")
    groups = _named_tables(with_points, [key for key in keys if key != "density"]) if wanted == "tables" else {}

    if len(with_points) == len(sides) and not against_atlas:
        if wanted == "auto" and all(side.genes for side in sides):
            genes = shared_columns(list(filter(None, (side.genes for side in sides))))
            groups = {"expression": genes} if len(genes[0].names) >= _FEWEST_SHARED_GENES else {}
        if groups:
            return _with_tables(sides, groups, device)

    sections, descriptions = [], []
    for side in sides:
        if groups and side in with_points:
            tables = {key: [group[with_points.index(side)]] for key, group in groups.items()}
            section, description = _with_own_tables(side, tables, device)
        else:
            section, description = _on_its_own(side, wanted, device)
        sections.append(section)
        descriptions.append(description)
    shared = min(section.raster.amounts for section in sections)
    return Prepared(
        sections, shared, "landmarks" if wanted == "landmarks" else " and ".join(dict.fromkeys(descriptions))
    )


def _with_own_tables(side: Side, groups: dict[str, list[Table]], device: torch.device) -> tuple[Section, str]:
    """For a side whose columns the other side lacks: the contrast fit finds how they relate to it."""
    prepared = _with_tables([side], groups, device)
    section = prepared.sections[0]
    values, amounts = section.raster.values, section.raster.amounts
    if side.is_lattice and side.genes:
        values, amounts = torch.cat([total_counts(Measured(section, side.fitted_xy, side.genes)), values]), 1
    # Its patterns were found in it alone, so they are of no kind that another section shares.
    return section.with_values(values, amounts, kind=None), prepared.description
