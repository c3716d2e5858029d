"""Fitted sections as plots, metrics and reports need them, from wherever the fit is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from stwarp._adapters.sides import Side, is_spatialdata
from stwarp._adapters.stored import Stored, find_fit, find_fits
from stwarp._adapters.subjects import Choice, Source, Subject, reference_of, sides_of
from stwarp._values.image import Image
from stwarp._values.transform import Transform

type Fit = Subject | Transform
Given = Transform | Sequence[Transform] | None


@dataclass(frozen=True)
class View:
    """One section. `data` is what holds or is the section, and `stored` its record if it has one."""

    name: str | None
    transform: Transform
    data: Any = None
    stored: Stored | None = None

    @property
    def is_in_atlas(self) -> bool:
        return self.transform.dimensions[1] == 3

    @cached_property
    def _side(self) -> Side | None:
        """The section as it was given, unless a table has its aligned cells."""
        if self.stored is None:
            return sides_of(self.data, "the section", Choice())[0]
        if self.stored.key in self.stored.table.obsm:
            return None
        element = self.stored.note("element")
        return sides_of(
            self.data, "the section", Choice(element=element, coordinate_system=self.stored.note("system"))
        )[0]

    @cached_property
    def image(self) -> Image | None:
        """The section if it is an image, or else the image that is stored with its spots."""
        if self._side or not self.stored:
            return self._side.image if self._side else None
        if is_spatialdata(self.data):
            return None
        return replace(self.stored.cells, library_id=self.name).image

    @cached_property
    def after(self) -> np.ndarray:
        """The cells, or points spread over an image's tissue, in the target's frame."""
        if self._side is None and self.stored:
            return self.stored.positions(self.name)
        return self.transform.apply(self.before)

    @cached_property
    def before(self) -> np.ndarray:
        if self._side is None:
            return self.transform.inverse.apply(self.after)
        return self.transform._probes(20_000) if isinstance(self._side.data, Image) else self._side.xy

    @property
    def z(self) -> float | None:
        """Its depth, in a stack that a table holds."""
        if self.stored is None or (key := f"{self.stored.key}_3d") not in self.stored.table.obsm:
            return None
        return float(self.stored.cells.obsm(key)[self.stored.rows(self.name)[0], 2])

    def on_tissue(self, xy: np.ndarray) -> np.ndarray:
        assert self.transform._source_tissue is not None
        return self.transform._source_tissue(xy) > 0.5

    def reference(self, reference: Source, layer: str | None = None) -> Side:
        if self.stored is None:
            return sides_of(reference, "the reference", Choice(layer=layer))[0]
        return reference_of(self.stored, reference, layer)

    def required(self) -> View:
        if self.transform.quality.refused:
            raise ValueError(f"This section has no fit. {self.transform.quality.refused}")
        return self


def view_of(data: Any, key: str | None, library_id: object = None, transform: Transform | None = None) -> View:
    """`data` holds a fit, or is one, or is the section that `transform` was fitted to."""
    if isinstance(data, Transform) or transform is not None:
        return View(None, transform or data, data).required()
    stored = find_fit(data, key, library_id)
    return View(stored.named(library_id), stored.transform(library_id, check=False), data, stored).required()


def views_of(data: Any, key: str | None, transforms: Given = None) -> list[View]:
    """Every section, refused ones too. With `transforms`, `data` lists the sections that they were fitted to."""
    if transforms is not None:
        pairs = [(data, transforms)] if isinstance(transforms, Transform) else zip(data, transforms, strict=True)
        return [View(str(number), transform, section) for number, (section, transform) in enumerate(pairs)]
    if isinstance(data, Transform | list | tuple | Mapping):
        fits = data if isinstance(data, Mapping) else dict(enumerate([data] if isinstance(data, Transform) else data))
        return [View(str(name), transform) for name, transform in fits.items()]
    found = find_fits(data, key)
    return [View(name, one.transform(name, check=False), data, one) for one in found for name in one.library_ids]


def in_order(views: Sequence[View]) -> list[View]:
    """By depth, as far as that is known."""
    depths = [view.transform.quality.level if view.z is None else view.z for view in views]
    return [views[index] for index in np.argsort(np.array(depths, float), kind="stable")]
