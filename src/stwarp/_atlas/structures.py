"""The table of an atlas's regions, and its hierarchy."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from stwarp._files.tables import TextTable, find_columns
from stwarp._files.writing import PathName

_KEYS = (("id", "acronym"), ("identifier", "abbreviation"), ("id", "abbreviation"), ("id", "name"))
_NAMES = (("name",), ("safe_name",))
_PARENTS = (("parent_structure_id",), ("parent_identifier",), ("parent_id",), ("parent",))
_PATHS = (("structure_id_path",), ("root_identifier_path",))
_COLORS = (("color_hex_triplet",), ("color",), ("colour",), ("rgb_triplet",))


def _nodes(tree: list[Mapping[str, Any]], parent: Any = "") -> Iterator[dict[str, Any]]:
    for node in tree:
        yield {"parent": parent} | {key: value for key, value in node.items() if key != "children"}
        yield from _nodes(node.get("children", []), node.get("id"))


def read_structures(path: PathName) -> pd.DataFrame:
    """From delimited text, Allen's nested JSON, or a JSON list of regions."""
    if Path(path).suffix.lower() != ".json":
        return TextTable(path, _KEYS).whole().astype(object)
    tree = json.loads(Path(path).read_bytes())
    return pd.DataFrame(_nodes(tree["msg"] if isinstance(tree, dict) else tree))


def _color(value: Any, region: int) -> str:
    text = str(value).strip().lstrip("#")
    if re.fullmatch(r"[0-9a-fA-F]{1,6}", text):
        return "#" + text.zfill(6).lower()  # spreadsheets drop leading zeros
    parts = re.findall(r"\d+", text)
    if len(parts) == 3:
        return "#{:02x}{:02x}{:02x}".format(*map(int, parts))
    return f"#{region * 2654435761 % (1 << 24) | 0x404040:06x}"


def tidy_structures(table: pd.DataFrame) -> pd.DataFrame:
    """Indexed by id, with acronym, name, color and path (the ids from the root down to the region)."""
    if find_columns(table.columns, _KEYS) is None:
        table = table.reset_index()
    keys = find_columns(table.columns, _KEYS)
    if keys is None:
        raise ValueError(f"The structure table needs the columns id and acronym; it has {list(table.columns)}.")

    def column(spellings: tuple[tuple[str], ...]) -> list[Any] | None:
        found = find_columns(table.columns, spellings)
        return found and table[found[0]].tolist()

    numbers = pd.to_numeric(table[keys[0]], errors="coerce")
    wrong = numbers.isna() | (numbers % 1 != 0) | numbers.duplicated()
    if wrong.any():
        raise ValueError(f"Structure ids must be distinct whole numbers, and {table[keys[0]][wrong].iloc[0]!r} is not.")
    ids, acronyms = numbers.astype(int).tolist(), table[keys[1]].astype(str).tolist()
    if stated := column(_PATHS):
        paths = [tuple(map(int, re.findall(r"\d+", str(path)))) for path in stated]
    else:
        parents = dict(zip(ids, pd.to_numeric(column(_PARENTS) or [None] * len(ids), errors="coerce"), strict=True))
        paths = [_lineage(region, parents) for region in ids]
    colors = [_color(value, region) for value, region in zip(column(_COLORS) or [""] * len(ids), ids, strict=True)]
    paths = [path if path[-1:] == (region,) else (*path, region) for path, region in zip(paths, ids, strict=True)]
    columns = {"acronym": acronyms, "name": list(map(str, column(_NAMES) or acronyms)), "color": colors, "path": paths}
    return pd.DataFrame(columns, index=pd.Index(ids, name="id")).drop(index=0, errors="ignore")


def _lineage(region: int, parents: Mapping[int, float]) -> tuple[int, ...]:
    path = [region]
    while (parent := parents[path[0]]) in parents and parent not in path:
        path.insert(0, int(parent))
    return tuple(path)
