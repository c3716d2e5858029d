"""AnnData and SpatialData behind one door: sections go in, and results come back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from anndata import AnnData

from stwarp._adapters.results import Outcome, Result, require_writable
from stwarp._adapters.sides import Data, Mask, Side, is_spatialdata, sampled
from stwarp._adapters.stored import Stored

if TYPE_CHECKING:
    from spatialdata import SpatialData

type Subject = AnnData | SpatialData
type Source = Data | SpatialData


@dataclass(frozen=True)
class Choice:
    """Which part of an object the user means, and what they know of it."""

    spatial_key: str = "spatial"
    layer: str | None = None
    um_per_unit: float | None = None
    mask: Mask = None
    element: str | Sequence[str] | None = None
    coordinate_system: str | None = None
    table_key: str | None = None


def sides_of(data: Source, name: str, choice: Choice, library_key: str | None = None) -> list[Side]:
    """One side for each element that is named, and for each value of `library_key`."""
    if is_spatialdata(data):
        from stwarp._adapters.spatial.elements import chosen_elements
        from stwarp._adapters.spatial.reading import sides_over

        where = choice.element, choice.coordinate_system, choice.table_key
        found = sides_over(data, chosen_elements(data, name, *where, library_key))
        sides = [replace(side, layer=choice.layer, stated_um=choice.um_per_unit, mask=choice.mask) for side in found]
    elif choice.element or choice.coordinate_system or choice.table_key:
        raise TypeError(f"`element`, `coordinate_system` and `table_key` are for SpatialData, and {name} is not one.")
    else:
        sides = [Side(sampled(data), name, choice.spatial_key, choice.layer, choice.um_per_unit, choice.mask)]
    if library_key is None or library_key == sides[0].library_key:
        return sides
    if len(sides) > 1:
        raise ValueError("Sections are either several elements or the values of `library_key` in one, not both.")
    return sides[0].split(library_key)


def listed_sides(sections: Sequence[Source], choice: Choice) -> list[Side]:
    if not isinstance(sections, list | tuple) or not sections:
        raise TypeError("`sections` must be a list of one or more sections.")
    return [sides_of(data, f"section {index}", choice)[0] for index, data in enumerate(sections)]


def two_sides(source: Source, target: Source | str, **options: Any) -> tuple[Side, Side]:
    """An option is (source's, target's), or one value for both. A lone mask is the source's.

    So is a lone `element` or `table_key`, unless the source has none. A target's name is that of the source's element.
    """
    if isinstance(target, str) and not is_spatialdata(source):
        raise TypeError("A reference given by name must be an element of the same SpatialData object.")
    both = (source, source if isinstance(target, str) else target)
    spatial = [is_spatialdata(data) for data in both]
    choices: tuple[dict[str, Any], dict[str, Any]] = ({}, {})
    for name, value in options.items():
        if isinstance(value, tuple if name == "mask" else tuple | list) and len(value) == 2:
            choices[0][name], choices[1][name] = value
        elif name == "coordinate_system" and any(spatial):
            choices[0][name], choices[1][name] = (value if is_one else None for is_one in spatial)
        elif name in ("element", "table_key", "mask"):
            choices[name != "mask" and spatial == [False, True]][name] = value
        else:
            choices[0][name] = choices[1][name] = value
    if isinstance(target, str):
        choices[1]["element"] = target
    (moving, *others), (fixed, *more) = (
        sides_of(data, name, Choice(**choice))
        for data, name, choice in zip(both, ("the source", "the target"), choices, strict=True)
    )
    if others or more:
        raise ValueError("`element` names one element of each side, as (source's, target's).")
    return moving, fixed


def reference_notes(side: Side) -> dict[str, Any]:
    """What `reference_of` needs to find the same reference again."""
    if side.element:
        element = side.element
        notes = {"element": element.name, "system": element.system, "table": element.table}
    else:
        notes = {"key": side.spatial_key}
    return {f"reference_{name}": note for name, note in {**notes, "um": side.um_per_unit}.items()}


def reference_of(stored: Stored, reference: Source, layer: str | None = None) -> Side:
    """The reference of a stored fit, read as it was then."""
    spatial = (
        stored.note(f"reference_{name}") if is_spatialdata(reference) else None
        for name in ("element", "system", "table")
    )
    choice = Choice(stored.note("reference_key", "spatial"), layer, stored.note("reference_um"), None, *spatial)
    return sides_of(reference, "the reference", choice)[0]


def require_subject(data: object, key_added: str) -> None:
    if not isinstance(data, AnnData) and not is_spatialdata(data):
        raise TypeError(
            f"`adata` must be an AnnData or a SpatialData object, not {type(data).__name__}. st.register takes points "
            "and images."
        )
    if not isinstance(key_added, str) or not key_added or "/" in key_added:
        raise ValueError(f"`key_added` must be a name without '/', not {key_added!r}.")


def require_room(data: Subject, sides: Sequence[Side], key_added: str, copy: bool) -> None:
    """Raise, before any work is done, if results could not be written under this key."""
    if key_added in ("spatial", sides[0].spatial_key):
        raise ValueError(f"`key_added={key_added!r}` would overwrite the original positions. Choose another key.")
    if isinstance(data, AnnData):
        require_writable(data, key_added, copy)
    else:
        from stwarp._adapters.spatial.writing import require_free_names

        require_free_names(data, [side.element for side in sides if side.element], key_added)


def write[S: Subject](data: S, outcome: Outcome, copy: bool, **drawing: Any) -> S | None:
    """`drawing` is for the elements of a SpatialData object."""
    if isinstance(data, AnnData):
        return cast(S | None, outcome.result(data).write(data, copy))
    from stwarp._adapters.spatial.writing import write_outcome

    return cast(S | None, write_outcome(data, outcome, copy, **drawing))


def write_to_table[S: Subject](data: S, table: AnnData, result: Result, copy: bool) -> S | None:
    """For results that belong to one table alone."""
    if isinstance(data, AnnData):
        return cast(S | None, result.write(data, copy))
    from stwarp._adapters.spatial.writing import require_distinct_columns, twin

    require_distinct_columns(table, result)
    name = next(name for name, other in data.tables.items() if other is table)
    written = twin(data) if copy else data
    result.write(written.tables[name])
    return cast(S, written) if copy else None
