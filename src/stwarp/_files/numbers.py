"""Columns of text as numbers, whichever marks they were written with."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import pandas as pd
import pyarrow

Kind = Literal["missing", "whole", "long", "real", "text"]

_MISSING = ("", "na", "nan", "n/a", "#n/a", "null", "none")
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+(?:[{1}]\d*)?"
_PLAIN = r"(?i:[+-]?(?:(?:\d+[{0}]?\d*|[{0}]\d+)(?:e[+-]?\d+)?|inf(?:inity)?))"
_SPACES = " '\u00a0\u202f\u2019"
_IDENTIFIER = re.compile(r"(?i:\b|_|entity|cell)(?i:id|name|barcode)$|^$")
_GLANCE = 50


class NotNumbers(ValueError):
    """`row` holds a value that is no number or, if it is `None`, the column could be read in two ways."""

    def __init__(self, row: int | None, value: str) -> None:
        super().__init__(row, value)
        self.row, self.value = row, value


def is_missing(text: pd.Series) -> pd.Series:
    return text.str.lower().isin(_MISSING)


def _decimal_marks(text: pd.Series, separator: str) -> list[str]:
    """Those under which every value is a number."""
    has_point, has_comma = (text.str.contains(mark, regex=False).any() for mark in ".,")
    marks = [
        mark
        for mark, other in ((".,", ",.") if has_point or has_comma else (".,",))
        if text.str.fullmatch(f"{_PLAIN.format(mark)}|{_GROUPED.format(other + _SPACES, mark)}").all()
    ]
    if len(marks) < 2 or has_comma != (separator == ";"):
        return marks
    # A spreadsheet separates by semicolons because its decimal mark is the comma.
    return [","] if has_comma else ["."]


def _converted(column: pd.Series) -> pd.Series:
    """From plain numbers with a decimal point."""
    text = pyarrow.array(column.array)
    numbers = text.cast(pyarrow.float64())  # always, since the cast to integers alone would take ids such as 0x1F
    if not text.null_count and column.iloc[:_GLANCE].str.fullmatch(r"-?\d+").all():
        with suppress(pyarrow.ArrowInvalid):
            numbers = text.cast(pyarrow.int64())
    return pd.Series(numbers.to_numpy(zero_copy_only=False), column.index, name=column.name)


def to_numbers(column: pd.Series, separator: str) -> pd.Series:
    """Whole numbers stay whole if none is missing. Raises `NotNumbers`."""
    if separator != ";":
        with suppress(pyarrow.ArrowInvalid):
            return _converted(column)
    column = column.str.replace("\u2212", "-")
    missing = is_missing(column)
    text = column[~missing]
    marks = _decimal_marks(text, separator)
    if len(marks) == 2:
        raise NotNumbers(None, text[text.str.contains("[.,]")].iloc[0])
    if not marks:
        odd = min((text[~text.str.fullmatch(_PLAIN.format(mark))] for mark in ".,"), key=len)
        raise NotNumbers(odd.index[0], odd.iloc[0])
    grouping = {".": ",", ",": "."}[marks[0]] + _SPACES
    return _converted(column.str.replace(f"[{grouping}]", "", regex=True).str.replace(",", ".").mask(missing))


def _as_text(column: pd.Series) -> pd.Series:
    return column.mask(column == "")


def typed(column: pd.Series, separator: str) -> pd.Series:
    """As numbers if that loses nothing, and otherwise as text."""
    try:
        to_numbers(column.iloc[:_GLANCE], separator)
    except NotNumbers as error:
        if error.row is not None:
            return _as_text(column)
    with suppress(NotNumbers):
        numbers = to_numbers(column, separator)
        # Ids such as 007, 1.10 or 39 digits would not survive as numbers.
        is_id = (
            _IDENTIFIER.search(str(column.name)) and numbers.dtype.kind == "f" and column.str.contains("[.,eE]").any()
        )
        is_long = numbers.dtype.kind == "f" and is_beyond_floats(numbers) and column.str.fullmatch(r"-?\d+").any()
        if not (is_id or is_long or numbers.isna().all() or column.str.match(r"-?0\d").any()):
            return numbers
    return _as_text(column)


def is_beyond_floats(numbers: pd.Series) -> bool:
    """Whether a float could not hold every whole number of this size."""
    return bool((abs(numbers) > 2**53).any())


def kind_of(column: pd.Series) -> Kind:
    """Of a `typed` part of a column."""
    if column.dtype.kind == "i":
        return "long" if is_beyond_floats(column) else "whole"
    if column.dtype.kind == "f":
        return "real"
    return "missing" if all((is_missing(rows) | rows.isna()).all() for rows in (column.iloc[:1], column)) else "text"


def common_type(parts: Iterable[Kind]) -> type:
    """That which `typed` gives a column whose parts are of these kinds."""
    kinds = set(parts)
    if kinds <= {"whole", "long"}:
        return int
    return str if kinds & {"text", "long"} or kinds == {"missing"} else float


def as_type(column: pd.Series, common: type, separator: str) -> pd.Series:
    return _as_text(column) if common is str else to_numbers(column, separator).astype(common)
