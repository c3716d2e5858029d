"""Tables of cells or transcripts: CSV, TSV and Parquet."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet

from stwarp._files.numbers import NotNumbers, as_type, common_type, is_missing, kind_of, to_numbers, typed
from stwarp._files.tables import TextTable, compression_of, find_columns
from stwarp._files.writing import PathName, whole_or_nothing

# Vizgen's tables have an x and y within the field of view beside the global ones, so the plain names come last.
POSITION_COLUMNS = (
    ("x_centroid", "y_centroid"),
    ("x_location", "y_location"),
    ("vertex_x", "vertex_y"),
    ("center_x", "center_y"),
    ("global_x", "global_y"),
    ("CenterX_global_px", "CenterY_global_px"),
    ("x_global_px", "y_global_px"),
    ("pxl_col_in_fullres", "pxl_row_in_fullres"),
    ("Centroid X µm", "Centroid Y µm"),
    ("Centroid X px", "Centroid Y px"),
    ("x", "y"),
)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".gem", ".parquet")

Names = tuple[tuple[str, ...], ...]

_ROWS_AT_ONCE = 1 << 20
_TEXT_ROWS_AT_ONCE = 1 << 18
_SPOT_LIST = ("barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres")
_SPOT_LINE = re.compile(r"[ACGT]{16}-\d+(,-?[\d.]+){5}\s*")
_WORD = re.compile(r"(?i)(?!-?inf)\D+|(float|u?int)\d+")
_SUMMARY = re.compile(r"(?i)(grand )?totals?:?")
_FORMULA = r"[=+\-@\t\r]"
_GUARDED = f"^'({_FORMULA})"


def table_suffix(path: PathName) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def _headless(line: str) -> tuple[str, ...] | None:
    """Space Ranger 1 wrote its list of spots without a header."""
    return _SPOT_LIST if _SPOT_LINE.fullmatch(line) else None


def _positions(column: pd.Series, separator: str, path: PathName) -> pd.Series:
    try:
        return to_numbers(column, separator)
    except NotNumbers as error:
        if error.row is None:
            raise ValueError(
                f"In the column {column.name!r} of {path}, the mark in {error.value!r} may start the decimals or group "
                "the thousands. Save the numbers with a decimal point and no grouping, separated by commas."
            ) from None
        raise ValueError(
            f"Row {error.row + 1} below the header of {path} has {error.value!r} as its {column.name!r}, which is not "
            "a number."
        ) from None


def _parquet_parts(path: PathName) -> Iterator[pd.DataFrame]:
    try:
        file = pyarrow.parquet.ParquetFile(path)
        for batch in file.iter_batches(_ROWS_AT_ONCE) if file.metadata.num_rows else [file.read()]:
            # Xenium's early files hold their text as bytes.
            fields = [f.with_type(pyarrow.string()) if f.type == pyarrow.binary() else f for f in batch.schema]
            yield batch.cast(pyarrow.schema(fields)).to_pandas(types_mapper=_lossless)
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from error


def _lossless(kind: pyarrow.DataType) -> pd.ArrowDtype | None:
    """NumPy would turn long ids into floats wherever one is missing, and text into millions of objects."""
    return pd.ArrowDtype(kind) if pyarrow.types.is_integer(kind) or pyarrow.types.is_string(kind) else None


def _text_parts(table: TextTable, names: Names, rows: float) -> Iterator[pd.DataFrame]:
    """Without the rows that are no cells, and without the marks that keep spreadsheets from running text."""
    for text, is_last in table.parts(rows):
        first = text[find_columns(text.columns, names) or []].iloc[0]
        if len(text) > 1 and text.index[0] == 0 and not is_missing(first).any() and all(map(_WORD.fullmatch, first)):
            text = text.iloc[1:]  # a row of type names or units
        if len(text) > 1 and is_last and _SUMMARY.fullmatch(text.iloc[-1, 0]):
            text = text.iloc[:-1]
        text.columns = text.columns.str.replace(_GUARDED, r"\1", regex=True)
        yield text.apply(lambda c: c.str.replace(_GUARDED, r"\1", regex=True) if c.str.startswith("'").any() else c)


def _typed_columns(text: pd.DataFrame, table: TextTable, names: Names) -> list[pd.Series]:
    positions, separator = find_columns(text.columns, names) or [], table.separator
    return [
        _positions(column, separator, table.path) if name in positions else typed(column, separator)
        for name, column in text.items()
    ]


def read_cells(path: PathName, names: Names = POSITION_COLUMNS) -> pd.DataFrame:
    """A table that has one of `names` as columns of numbers."""
    if table_suffix(path) == ".parquet":
        return pd.concat(_parquet_parts(path), ignore_index=True)
    table = TextTable(path, names, _headless)
    (text,) = _text_parts(table, names, inf)
    return pd.concat(_typed_columns(text, table, names), axis=1).reset_index(drop=True)


def read_cells_in_parts(path: PathName) -> Iterator[pd.DataFrame]:
    """The rows of `read_cells`. Long text is read twice, because all its rows decide a column's type."""
    if table_suffix(path) == ".parquet":
        yield from _parquet_parts(path)
        return
    table, kinds = TextTable(path, POSITION_COLUMNS, _headless), []
    parts = partial(_text_parts, table, POSITION_COLUMNS, _TEXT_ROWS_AT_ONCE)
    for text in parts():
        columns = _typed_columns(text, table, POSITION_COLUMNS)
        kinds.append(list(map(kind_of, columns)))
    if len(kinds) == 1:
        yield pd.concat(columns, axis=1)
        return
    types = [common_type(found) for found in zip(*kinds, strict=True)]
    for text in parts():
        yield pd.concat([as_type(c, t, table.separator) for (_, c), t in zip(text.items(), types, strict=True)], axis=1)


def _arrow(column: pd.Series, as_text: bool) -> pyarrow.Array:
    """Text cannot hold lists or mixed objects, except as they print."""
    return pyarrow.array(column.astype("string[pyarrow]") if as_text and column.dtype == object else column)


def _for_spreadsheets(table: pyarrow.Table) -> pyarrow.Table:
    """A leading apostrophe stops a spreadsheet from running a value as a formula."""

    def guarded(values: Any) -> Any:
        values = values.cast(values.type.value_type) if pyarrow.types.is_dictionary(values.type) else values
        if not (pyarrow.types.is_string(values.type) or pyarrow.types.is_large_string(values.type)):
            return values
        return pyarrow.compute.replace_substring_regex(values, f"^({_FORMULA})", r"'\1")

    return pyarrow.table(list(map(guarded, table.columns)), guarded(pyarrow.array(table.column_names)).to_pylist())


def write_cells(path: PathName, parts: Iterable[pd.DataFrame]) -> None:
    suffix, schema = table_suffix(path), None
    with whole_or_nothing(path) as draft, ExitStack() as files:
        file = files.enter_context(pyarrow.output_stream(draft, compression_of(path)))
        for part in parts:
            columns = [_arrow(column, as_text=suffix != ".parquet") for _, column in part.items()]
            table = pyarrow.table(columns, list(map(str, part.columns)))
            table = table if suffix == ".parquet" else _for_spreadsheets(table)
            if schema is None:
                schema, options = table.schema, pyarrow.csv.WriteOptions(delimiter="," if suffix == ".csv" else "\t")
                start = (
                    pyarrow.parquet.ParquetWriter
                    if suffix == ".parquet"
                    else partial(pyarrow.csv.CSVWriter, write_options=options)
                )
                writer = files.enter_context(start(file, schema))
            writer.write_table(table if table.schema == schema else table.cast(schema))
