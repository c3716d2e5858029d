"""From the arguments of the atlas functions to fits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import torch

from stwarp._adapters.arguments import Device, require_choice
from stwarp._adapters.devices import run_on
from stwarp._adapters.features import Features, prepare
from stwarp._adapters.series import report
from stwarp._adapters.sides import Side
from stwarp._atlas.atlas import Atlas
from stwarp._errors import AlignmentError, UnusableSection
from stwarp._registration.channels import Measured, local_means
from stwarp._registration.options import Options, Progress
from stwarp._registration.placement import Placed, Where, place_section
from stwarp._registration.section import Section
from stwarp._registration.series import place_series
from stwarp._registration.verdict import refusal
from stwarp._registration.volume import AXES, Plane

PlaneChoice = Plane | Literal["auto"]
Hemisphere = Literal["left", "right"] | None
KnownRegions = tuple[str, Mapping[str, str | int | Iterable[str | int]]]

_LABEL_CHANNELS = 6


def checked_where(
    atlas: Atlas, plane: PlaneChoice, levels: tuple[float, float] | None, hemisphere: Hemisphere
) -> Where:
    if not isinstance(atlas, Atlas):
        raise TypeError(f"`atlas` must be an st.Atlas, such as st.Atlas.allen(), not {type(atlas).__name__}.")
    require_choice("plane", plane, ("auto", *AXES))
    require_choice("hemisphere", hemisphere, ("left", "right", None))
    if levels is None:
        return Where(atlas._volume, tuple(AXES) if plane == "auto" else (plane,), None, hemisphere)
    plane = "coronal" if plane == "auto" else plane
    length = atlas.reference.shape[AXES[plane][2]] * atlas.spacing[AXES[plane][2]]
    if np.shape(levels) != (2,) or not (max(levels) > 0 and min(levels) < length):
        raise ValueError(
            f"`levels` must be two {plane} levels in µm, within the atlas's 0 to {length:g}; not {levels!r}."
        )
    return Where(atlas._volume, (plane,), (min(levels), max(levels)), hemisphere)


class _Labels:
    """The user's labels as a few channels, and the same channels for the regions that those labels belong to."""

    def __init__(self, known: KnownRegions, atlas: Atlas) -> None:
        if not (isinstance(known, tuple) and len(known) == 2 and isinstance(known[1], Mapping) and known[1]):
            raise TypeError("`known_regions` must be (a column's name, {label: one region or several}).")
        self.key, mapping = known
        self.names = [str(label) for label in mapping]
        directions = np.random.default_rng(0).normal(size=(len(mapping), min(len(mapping), _LABEL_CHANNELS)))
        self.codes = np.linalg.qr(directions)[0] * len(mapping) ** 0.5
        groups = ([regions] if isinstance(regions, str | int) else regions for regions in mapping.values())
        belongs = np.array([atlas.roll_up(atlas.structures.index, regions=group) > 0 for group in groups])
        self.table = np.pad(self.codes.T @ belongs / np.maximum(belongs.sum(axis=0), 1), ((0, 0), (1, 1)))

    def added_to(self, section: Section, side: Side) -> Section:
        table = side.table(self.key)
        if table is None or not set(self.names) & set(table.names):
            raise KeyError(f"No label of `known_regions` is in a column {self.key!r} of {side.name}.")
        codes = np.array(
            [self.codes[self.names.index(n)] if n in self.names else 0 * self.codes[0] for n in table.names]
        )
        channels = local_means(Measured(section, side.fitted_xy, table), lambda rows: table.read(rows) @ codes)
        values = section.raster.values
        return section.with_values(torch.cat([values[:1], channels, values[1:]]), section.raster.amounts)


def _placed(
    sides: Sequence[Side],
    z: np.ndarray | None,
    where: Where,
    options: Options,
    features: Features,
    labels: _Labels | None,
    device: torch.device,
    progress: Progress,
) -> list[Placed]:
    sections: dict[int, Section] = {}
    placed: dict[int, Placed] = {}
    for index, side in enumerate(sides):
        try:
            prepared = prepare([side], features, device, against_atlas=True)
            section = labels.added_to(prepared.sections[0], side) if labels else prepared.sections[0]
            shared = prepared.shared and 1 + (len(labels.table) if labels else 0)
            options = replace(prepared.noted_in(options, progress), shared=shared)
            if z is None:
                placed[index] = place_section(
                    section, where, options.stage(index / len(sides), (index + 1) / len(sides))
                )
            else:
                sections[index] = section
        except (AlignmentError, UnusableSection) as error:
            if len(sides) == 1:
                raise
            placed[index] = Placed(refusal(str(error), 3))
    if z is not None and sections:
        placed |= zip(sections, place_series(list(sections.values()), z[list(sections)], where, options), strict=True)
    return [placed[index] for index in range(len(sides))]


def place(
    sides: Sequence[Side],
    z: np.ndarray | None,
    atlas: Atlas,
    where: Where,
    options: Options,
    features: Features,
    known_regions: KnownRegions | None,
    device: Device,
) -> list[Placed]:
    """Jointly if there is a `z`, and otherwise each on its own. Of several sections, a bad one is only refused."""
    if len(sides) > 1 and (options.start or options.landmarks):
        raise ValueError("`landmarks` and `init` describe one section. Fit that section on its own.")
    labels = known_regions and _Labels(known_regions, atlas)
    where = replace(where, table=labels.table) if labels else where
    results = run_on(device, "Placing in the atlas", partial(_placed, sides, z, where, options, features, labels))
    if all(result.transform.quality.refused for result in results):
        raise AlignmentError(
            f"None of the {len(sides)} sections could be placed. {results[0].transform.quality.refused}"
        )
    report(sides, [result.transform for result in results], is_stack=z is not None)
    return results
