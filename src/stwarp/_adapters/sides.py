"""Whatever a user passes as a section, seen in one way: positions, an image, and columns to compare."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeIs

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from scipy.spatial import cKDTree

from stwarp._adapters.matrices import Values, one_hot
from stwarp._files.cell_tables import POSITION_COLUMNS
from stwarp._files.tables import find_columns
from stwarp._registration.channels import Table
from stwarp._registration.points import is_lattice
from stwarp._values.image import Image
from stwarp._values.record import is_record
from stwarp._values.settings import require_positive

if TYPE_CHECKING:
    from spatialdata import SpatialData

type Data = AnnData | Image | pd.DataFrame | np.ndarray
Mask = str | ArrayLike | None

_GENE_COLUMNS = (("feature_name",), ("gene",), ("gene_name",), ("geneID",), ("target",))
_COUNT_COLUMNS = (("MIDCount",), ("MIDCounts",), ("UMICount",))
_VISIUM_PITCH_UM = 100.0
_MOST_POINTS = 5_000_000  # a random sample this large shows all that a fit can use


@dataclass(frozen=True)
class Element:
    """An element of a SpatialData object, the coordinate system that it is read in, and the table that annotates it."""

    name: str
    system: str
    table: str | None = None


def is_spatialdata(data: object) -> TypeIs[SpatialData]:
    """Without importing it: no one has such an object who has not."""
    return isinstance(data, getattr(sys.modules.get("spatialdata"), "SpatialData", ()))


def sampled(data: Any) -> Any:
    """A dask table in memory, or a random sample of a long one. All else stays as it is."""
    if not (hasattr(data, "columns") and hasattr(data, "compute")):
        return data
    share = _MOST_POINTS / max(len(data), 1)
    return (data if share >= 1 else data.sample(frac=share, random_state=0)).compute()


def positions_in(table: Any, name: str) -> np.ndarray:
    """(n, 2) from an array or a table. A z column is left out."""
    if isinstance(table, pd.DataFrame):
        columns = find_columns(table.columns, POSITION_COLUMNS)
        if columns is None and table.shape[1] not in (2, 3):
            raise KeyError(f"There are no x and y columns in {name}, which has {list(table.columns)}.")
        table = table[columns] if columns else table
    try:
        xy = np.asarray(table)
        xy = (
            xy
            if xy.dtype.kind == "f"
            else np.asarray(table.astype(float) if hasattr(table, "astype") else table, float)
        )
    except (TypeError, ValueError) as error:
        raise TypeError(f"The positions of {name} are not numbers: {error}") from error
    if xy.ndim != 2 or xy.shape[1] not in (2, 3):
        raise ValueError(f"Positions have shape (n, 2), but those of {name} have {xy.shape}. Wrap pixels in st.Image.")
    return xy[:, :2]


@dataclass(frozen=True, eq=False)
class Side:
    """One section of `data`: all of it, or its `rows`. `name` is how messages call it.

    `covered` marks the pixels of an image that are not mere padding. `made` keeps what has been built from the side,
    and `fetched` what has been taken from `data`, for all the sides that are split from one.
    """

    data: Data
    name: str
    spatial_key: str = "spatial"
    layer: str | None = None
    stated_um: float | None = None
    mask: Mask = None
    rows: np.ndarray | None = None
    library_id: str | None = None
    library_key: str | None = None
    element: Element | None = None
    covered: np.ndarray | None = None
    fetched: dict[Any, Any] = field(default_factory=dict)
    made: dict[Any, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        require_positive("um_per_unit", self.stated_um)

    @property
    def columns(self) -> pd.DataFrame:
        if isinstance(self.data, AnnData):
            return self.data.obs
        return self.data if isinstance(self.data, pd.DataFrame) else pd.DataFrame()

    def _once(self, key: object, fetch: Callable[[], Any]) -> Any:
        """A view of an AnnData copies all its rows each time that a matrix is asked for."""
        if key not in self.fetched:
            self.fetched[key] = fetch()
        return self.fetched[key]

    def obsm(self, key: str) -> Any:
        data = self.data
        assert isinstance(data, AnnData)
        return self._once(("obsm", key), lambda: data.obsm[key])

    def of_section(self, values: Any) -> Any:
        return values if self.rows is None else getattr(values, "iloc", values)[self.rows]

    @cached_property
    def xy(self) -> np.ndarray:
        """The position of every row, as given."""
        if isinstance(self.data, Image):
            raise TypeError(f"This needs cells or spots, and {self.name} is an image.")
        if not isinstance(self.data, AnnData):
            return self.of_section(positions_in(self.data, self.name))
        if self.spatial_key not in self.data.obsm:
            raise KeyError(
                f"There is no obsm[{self.spatial_key!r}] in {self.name}, which has {list(self.data.obsm)}. "
                "Name its positions with `spatial_key`."
            )
        return positions_in(self.of_section(self.obsm(self.spatial_key)), self.name)

    @cached_property
    def kept(self) -> np.ndarray | None:
        """The mask, over rows or over an image's pixels."""
        if self.mask is None:
            return self.covered
        if self.element and isinstance(self.data, Image):
            raise ValueError(f"A mask cannot be laid on {self.name}. Crop the image, or pass it as an st.Image.")
        if isinstance(self.mask, str) and self.mask not in self.columns:
            raise KeyError(f"There is no column {self.mask!r} in {self.name} to use as a mask.")
        mask = np.asarray(self.columns[self.mask] if isinstance(self.mask, str) else self.mask)
        shape = self.data.array.shape[:2] if isinstance(self.data, Image) else (len(self.data),)
        if mask.shape != shape or (mask.dtype != bool and not np.isin(self.of_section(mask), (0, 1)).all()):
            raise ValueError(
                f"The mask of {self.name} must be true or false with shape {shape}, not {mask.dtype} {mask.shape}."
            )
        return self.of_section(mask).astype(bool, copy=False)

    @cached_property
    def fitted_xy(self) -> np.ndarray:
        """`xy` with NaN in the rows that are masked."""
        return self.xy if self.kept is None else np.where(self.kept[:, None], self.xy, np.nan)

    @cached_property
    def usable_xy(self) -> np.ndarray:
        xy = self.fitted_xy
        is_finite = np.isfinite([xy.min(initial=0), xy.max(initial=0)]).all()  # without a mask as large as the input
        return xy if is_finite else xy[np.isfinite(xy).all(axis=1)]

    @cached_property
    def is_lattice(self) -> bool:
        return not isinstance(self.data, Image) and self.counts is None and is_lattice(self.usable_xy)

    @property
    def counts(self) -> np.ndarray | None:
        """How many molecules each row of a transcript table stands for, where that is not one."""
        found = isinstance(self.data, pd.DataFrame) and find_columns(self.data.columns, _COUNT_COLUMNS)
        return self.of_section(self.columns[found[0]]).to_numpy(np.float32) if found else None

    @property
    def _library(self) -> Any:
        libraries = self.data.uns.get("spatial") if isinstance(self.data, AnnData) else None
        # The image and its scale belong to the positions on the slide, and not to those of an earlier fit.
        if not isinstance(libraries, dict) or is_record(getattr(self.data, "uns", {}).get(self.spatial_key)):
            return {}
        entries = {name: entry for name, entry in libraries.items() if isinstance(entry, dict)}
        if len(entries) > 1 and self.library_id is None:
            # Subsetting keeps every library in uns; a column that names only one says which is left.
            lone = {str(column.iloc[0]) for _, column in self.columns.items() if column.nunique() == 1}
            entries = {name: entry for name, entry in entries.items() if name in lone}
        if self.library_id is not None:
            return entries.get(self.library_id, {})
        return next(iter(entries.values())) if len(entries) == 1 else {}

    @cached_property
    def image(self) -> Image | None:
        """The section itself, or the image that Visium readers store, in the units of its positions."""
        if isinstance(self.data, Image):
            return self.data
        for size in ("hires", "lowres"):
            pixels = self._library.get("images", {}).get(size)
            factor = self._library.get("scalefactors", {}).get(f"tissue_{size}_scalef")
            if pixels is not None and factor:
                return Image(pixels, 1 / factor, (0.5 / factor - 0.5,) * 2)
        return None

    @cached_property
    def um_per_unit(self) -> float | None:
        if self.stated_um or isinstance(self.data, Image):
            return self.stated_um or getattr(self.data, "um_per_unit", None)
        factors = self._library.get("scalefactors", {}) if self.spatial_key == "spatial" else {}
        if "microns_per_pixel" in factors:
            return float(factors["microns_per_pixel"])
        return _VISIUM_PITCH_UM / self._distance_to(1) if self.spatial_key == "spatial" and self.is_visium else None

    @property
    def is_visium(self) -> bool:
        """With spots of 55 µm, and not Visium HD's bins."""
        has_frame = "fiducial_diameter_fullres" in self._library.get("scalefactors", {})
        return has_frame and self.is_lattice and len(self.xy) < 20_000

    def _distance_to(self, neighbour: int) -> float:
        xy = self.usable_xy
        return float(np.median(cKDTree(xy, balanced_tree=False).query(xy[:: len(xy) // 2000 + 1], [neighbour + 1])[0]))

    @cached_property
    def spacing(self) -> float:
        """The pitch of a lattice, or the side of the square that holds one cell."""
        if len(self.usable_xy) < 20:
            raise ValueError(f"There are {len(self.usable_xy)} usable positions in {self.name}; 20 are needed.")
        return self._distance_to(1) if self.is_lattice else self._distance_to(10) * (np.pi / 10) ** 0.5

    @cached_property
    def genes(self) -> Table | None:
        if isinstance(self.data, pd.DataFrame):
            found = find_columns(self.data.columns, _GENE_COLUMNS)
            return one_hot(self.of_section(self.data[found[0]])) if found else None
        if not isinstance(self.data, AnnData):
            return None
        if self.layer is not None and self.layer not in self.data.layers:
            raise KeyError(f"There is no layer {self.layer!r} in {self.name}, which has {list(self.data.layers)}.")
        if not self.data.n_vars or (self.data.isbacked and self.layer is None and "X" not in self.data.file):
            return None
        data, layer = self.data, self.layer
        values = self._once(("genes", layer), lambda: Values(data.X if layer is None else data.layers[layer]))
        return None if values.matrix is None else values.table(data.var_names, self.rows, genes=True)

    def table(self, key: str) -> Table | None:
        """A column of labels or numbers, or an embedding."""
        if key in self.columns:
            column = self.of_section(self.columns[key])
            if column.dtype.kind != "f" and not (column.dtype.kind in "iu" and column.nunique() > 50):
                return one_hot(column)
            values = column.to_numpy(float, na_value=np.nan)
            finite = np.isfinite(values)
            centred = np.where(finite, values - (values[finite].mean() if finite.any() else 0), 0)
            return Values(centred[:, None]).table([key])
        if isinstance(self.data, AnnData) and key in self.data.obsm:
            matrix = self.obsm(key)
            if isinstance(matrix, pd.DataFrame):
                return Values(self.of_section(matrix).to_numpy(float)).table(matrix.columns)
            return self._once(("values", key), lambda: Values(matrix)).table(np.arange(matrix.shape[1]), self.rows)
        return None

    def split(self, library_key: str) -> list[Side]:
        """One side for each value of a column, in the order of its categories. Rows with no value are in none."""
        if library_key not in self.columns:
            raise KeyError(f"There is no obs[{library_key!r}] in {self.name}, which has {list(self.columns)}.")
        labels = self.of_section(self.columns[library_key])
        groups = labels.groupby(labels.to_numpy() if labels.dtype != "category" else labels, observed=True).indices
        if not groups:
            raise ValueError(f"obs[{library_key!r}] of {self.name} names no section.")
        rows = {str(name): part if self.rows is None else self.rows[part] for name, part in groups.items()}
        return [
            replace(self, name=f"section {name!r}", rows=part, library_id=name, library_key=library_key)
            for name, part in rows.items()
        ]
