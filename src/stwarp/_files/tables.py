"""Delimited text, as people and spreadsheets save it."""

import csv
import gzip
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from stwarp._files.writing import PathName

_SEPARATORS = ",\t;|"
_LINES_SEARCHED = 100


def plain_name(name: object) -> str:
    """A column's name without its case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def find_columns(columns: Iterable[object], spellings: Sequence[Sequence[str]]) -> list[object] | None:
    """The columns that have the first of `spellings` that is there in full, in any letter case."""
    present: dict[str, list[object]] = {}
    for column in columns:
        present.setdefault(plain_name(column), []).append(column)
    for names in spellings:
        found = [present.get(plain_name(name), []) for name in names]
        if all(found):
            if twice := next((same for same in found if len(same) > 1), None):
                raise ValueError(f"The columns {twice} have the same name; keep one of them.")
            return [same[0] for same in found]
    return None


def read_text_table(path: PathName, spellings: Sequence[Sequence[str]]) -> pd.DataFrame:
    """Every field as text, from the first line that has one of `spellings` as columns. Empty rows are dropped."""
    opener = gzip.open if Path(path).suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            for line in islice(iter(file.readline, ""), _LINES_SEARCHED):
                for separator in _SEPARATORS:
                    header = [name.strip() for name in next(csv.reader([line], delimiter=separator), [])]
                    if find_columns(header, spellings):
                        table = pd.read_csv(file, sep=separator, header=None, dtype=str, na_filter=False)
                        return _named(table, header, path)
    except pd.errors.EmptyDataError:
        raise ValueError(f"{path} has a header and no rows.") from None
    except (UnicodeError, csv.Error) as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (pd.errors.ParserError, EOFError) as error:
        raise ValueError(f"{path} is cut off, or its rows differ in length: {error}") from error
    wanted = " or ".join(f"({', '.join(names)})" for names in spellings)
    raise ValueError(f"{path} has no header line with the columns {wanted}.")


def _named(table: pd.DataFrame, header: list[str], path: PathName) -> pd.DataFrame:
    table = table.apply(lambda column: column.str.strip())
    table = table[(table != "").any(axis=1)].reset_index(drop=True)
    if table.shape[1] == len(header) + 1 and (table.iloc[:, -1] != "").any():
        header = ["", *header]  # R writes no name above the row names
    if table.shape[1] < len([name for name in header if name]) or (table.iloc[:, len(header) :] != "").any(axis=None):
        raise ValueError(f"The rows of {path} have {table.shape[1]} fields, but its header has {len(header)}.")
    return table.iloc[:, : len(header)].set_axis(header[: table.shape[1]], axis=1)
