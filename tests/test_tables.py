import gzip
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings, strategies

from stwarp._files import cell_tables, tables
from stwarp._files.cell_tables import read_cells, read_cells_in_parts


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


CLEAN = "cell,x,y,area\na,1234.5,-2.25,10.5\nb,0.125,7,\n"


@pytest.mark.parametrize(
    "text",
    [
        "cell;x;y;area\r\na;1234,5;-2,25;10,5\r\nb;0,125;7;\r\n",
        "cell;x;y;area\na;1.234,5;-2,25;10,5\nb;0,125;7;\n",
        'cell,x,y,area\na,"1,234.5",-2.25,10.5\nb,0.125,7,NA\n',
        "cell;x;y;area\na;1 234,5;-2,25;10,5\nb;0,125;7;\n",
        CLEAN.replace("1234.5", "1 234.500"),
        "\ufeff" + CLEAN,
        "Cells of mouse 3\n\n" + CLEAN,
        "cell,x,y,area\n\n,,,\na,1234.5,-2.25,10.5\n,,\nb,0.125,7,\n\n",
        CLEAN.replace("area\n", "area\nTYPE,numeric,numeric,numeric\n"),
        CLEAN + "Total,1234.625,4.75,10.5\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(text):
    Path("clean.csv").write_text(CLEAN)
    Path("saved.csv").write_bytes(text.encode())
    assert read_cells("clean.csv")[["x", "y"]].to_numpy().tolist() == [[1234.5, -2.25], [0.125, 7]]
    pd.testing.assert_frame_equal(read_cells("saved.csv"), read_cells("clean.csv"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x\ty\n1,234\t5,678\n", "'1,234' may start the decimals or group the thousands"),
        (b"x,y\n1,2\n3,oops\n", "Row 2 .* 'oops'"),
        (b"x,y\n1,2\n3\n", "cut off"),
        (b"x,y\n", "no rows"),
        (b"a,b\n1,2\n", "no header line"),
        (b"x,X,y\n1,2,3\n", "same name"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unclear_table_gets_a_message_that_names_the_cause(content, message):
    Path("saved.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_cells("saved.csv")


def test_a_cut_off_archive_is_named():
    Path("a.csv.gz").write_bytes(gzip.compress((CLEAN + "c,1.5,2.5,3\n" * 5000).encode())[:-30])
    with pytest.raises(ValueError, match="cut off"):
        read_cells("a.csv.gz")


def in_small_parts(path):
    with patch.object(tables, "_BLOCK", 300), patch.object(cell_tables, "_TEXT_ROWS_AT_ONCE", 10):
        return list(read_cells_in_parts(path))


VALUES = strategies.sampled_from(["", "NA", "7", "-2", "007", "1.5", "1e3", str(2**60), str(10**30), "Gad1", "'=x"])
RUNS = strategies.lists(
    strategies.tuples(VALUES, VALUES, strategies.sampled_from(["3", "2.5", ""])), min_size=3, max_size=3
)


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(RUNS, strategies.sampled_from(["", "Total,1,1,1\n", ",,\n" * 200]))
def test_a_table_read_in_parts_equals_the_whole(runs, ending):
    rows = "".join(f"{cell},{note},{x},1.25\n" * 60 for cell, note, x in runs)
    Path("long.csv").write_text("A title\ncell_id,note,x,y\nTYPE,group,numeric,numeric\n" + rows + ending)
    parts = in_small_parts("long.csv")
    assert len(parts) > 2 and len({tuple(part.dtypes) for part in parts}) == 1
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), read_cells("long.csv"))


@pytest.mark.parametrize(
    ("row", "message"), [("oops,2,\n", "Row 401 .* 'oops'"), ("1,2,late\n", "has no name"), ("1\n", "cut off")]
)
def test_a_fault_far_down_a_table_is_named(row, message):
    Path("long.csv").write_text("x,y,\n" + "1.5,2.5,\n" * 400 + row)
    with pytest.raises(ValueError, match=message):
        in_small_parts("long.csv")
