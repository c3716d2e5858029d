"""Delimited text, as people and spreadsheets save it."""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, repeat
from math import inf
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

from stwarp._files.writing import PathName

Headless = Callable[[str], Sequence[str] | None]

_SEPARATORS = ",\t;|"
_LINES_SEARCHED = 100
_BLOCK = 1 << 23  # bytes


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


def compression_of(path: PathName) -> str | None:
    return "gzip" if Path(path).suffix.lower() == ".gz" else None


def _header(path: PathName, spellings: Sequence[Sequence[str]], headless: Headless) -> tuple[list[str], str, int]:
    """The columns' names, the separator, and the number of lines before the first row."""
    opener = gzip.open if compression_of(path) else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        for number, line in enumerate(islice(file, _LINES_SEARCHED)):
            if names := headless(line):
                return list(names), ",", number
            for separator in _SEPARATORS:
                header = [
                    name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                ]
                if find_columns(header, spellings):
                    return header, separator, number + 1
    wanted = " or ".join(f"({', '.join(names)})" for names in spellings)
    raise ValueError(f"{path} has no header line with the columns {wanted}.")


@contextmanager
def _faults_named(path: PathName) -> Iterator[None]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        yield
    except (UnicodeError, csv.Error) as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (pyarrow.ArrowException, EOFError, OSError, zlib.error) as error:
        causes = {"UTF8": "is not UTF-8 text", "Empty CSV": "has no rows", "": "is cut off, or has uneven rows"}
        cause = next(text for sign, text in causes.items() if sign in str(error))
        raise ValueError(f"{path} {cause}: {error}") from error


class TextTable:
    """Every field as text, from the first line that has one of `spellings` as columns. Empty rows are dropped.

    `headless` gives the columns' names if a line is a row of a file that has no header.
    """

    def __init__(
        self, path: PathName, spellings: Sequence[Sequence[str]], headless: Headless = lambda line: None
    ) -> None:
        self.path = path
        with _faults_named(path):
            self._header, self.separator, self._skipped = _header(path, spellings, headless)

    def _blocks(self) -> Iterator[pd.DataFrame]:
        blank, fields = f'{self.separator} \t"', len(self._header) + 99
        with _faults_named(self.path), pyarrow.input_stream(self.path, compression_of(self.path)) as file:
            for batch in pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(skip_rows=self._skipped, autogenerate_column_names=True, block_size=_BLOCK),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    # Rows that hold nothing may have any number of fields.
                    invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types={f"f{i}": pyarrow.string() for i in range(fields)}),
            ):
                block = batch.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
                block = block.apply(lambda column: column.str.strip())
                is_filled = np.any([(column != "").to_numpy(bool) for _, column in block.items()], axis=0)
                yield block if is_filled.all() else block[is_filled]

    def _names(self, first: pd.DataFrame) -> list[str | None]:
        """Of each field, and `None` for one that has neither a name nor a value."""
        header, is_used = self._header, [_is_used(column) for _, column in first.items()]
        if len(is_used) == len(header) + 1 and is_used[-1]:
            header = ["", *header]  # R writes no name above the row names
        if any(header[len(is_used) :]) or any(is_used[len(header) :]):
            raise ValueError(f"The rows of {self.path} have {len(is_used)} fields, but its header has {len(header)}.")
        return [name if name or used else None for used, name in zip(is_used, chain(header, repeat("")), strict=False)]

    def parts(self, rows: float = inf) -> Iterator[tuple[pd.DataFrame, bool]]:
        """At least so many rows at a time, numbered throughout, and whether they are the last."""
        names, start = None, 0
        for blocks, is_last in _gathered(self._blocks(), rows):
            if not sum(map(len, blocks)):
                raise ValueError(f"{self.path} has a header and no rows.")
            part = pd.concat(blocks, ignore_index=True)
            part.index += start
            names, start = names or self._names(part), start + len(part)
            if any(name is None and _is_used(column) for name, (_, column) in zip(names, part.items(), strict=True)):
                raise ValueError(f"Far down in {self.path}, there are values in a column that has no name. Name it.")
            kept = {index: name for index, name in enumerate(names) if name is not None}
            yield part.iloc[:, list(kept)].set_axis(list(kept.values()), axis=1), is_last

    def whole(self) -> pd.DataFrame:
        ((table, _),) = self.parts()
        return table


def _is_used(column: pd.Series) -> bool:
    return bool((column != "").any())


def _gathered(blocks: Iterator[pd.DataFrame], rows: float) -> Iterator[tuple[list[pd.DataFrame], bool]]:
    """A short end joins the part before it, since a few rows may not show how their numbers are written."""
    ready: list[pd.DataFrame] = []
    growing: list[pd.DataFrame] = []
    for block in blocks:
        growing.append(block)
        if sum(map(len, growing)) >= rows:
            if ready:
                yield ready, False
            ready, growing = growing, []
    yield ready + growing, True
