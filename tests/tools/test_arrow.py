"""Parquet and Arrow in and out of `--records`."""

import datetime
import decimal
import json
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from graphkiln.tools.cli import main
from support.graph_builder import Graph

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
COLUMNS = {
    "X": pa.array([[1, 2], [3, 4], [5, 6]], pa.large_list(pa.int16())),
    "name": pa.array(["é", "b", "é"]).dictionary_encode(),
    "id": pa.array([None, 2**63 + 1, 3], pa.uint64()),
    "day": [datetime.date(2024, 1, 2)] * 3,
}
RESULTS = {"y:0": [[-1, -2], [-3, -4], [-5, -6]], "same:0": ["é", "b", "é"]}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = Graph()
    g.op("Neg", g.placeholder("x", [None, 2]), name="y")
    g.op("Identity", g.placeholder("name", [None], object), name="same")
    Path("m.pb").write_bytes(g.proto.SerializeToString())


def run(flags, status=0):
    result = CliRunner().invoke(
        main, shlex.split(f"run m.pb --target reference --records {flags}"), catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("opened", [pq.ParquetWriter, pa.ipc.new_file, pa.ipc.new_stream])
def test_kept_columns_keep_their_types(opened):
    table = pa.table(COLUMNS)
    with opened("in", table.schema) as file:
        file.write_table(table[:1]), file.write_table(table[1:])
    run("in --keep id,day --batch-size 2 -o out.parquet")
    written = pq.read_table("out.parquet")
    assert written.select(["id", "day"]) == table.select(["id", "day"])
    assert written.select(list(RESULTS)).to_pydict() == RESULTS
    assert json.loads(run("in --keep day").stdout.splitlines()[0])["day"] == "2024-01-02"


def test_categories_as_polars_writes_them():
    names = pa.DictionaryArray.from_arrays([0, 1, 0], pa.array(["é", "b"], pa.string_view()))
    table = pa.table(COLUMNS | {"name": names, "tags": pa.LargeListArray.from_arrays([0, 1, 2, 3], names)})
    with pa.ipc.new_file("in", table.schema) as file:
        file.write_table(table)
    assert [json.loads(line)["same:0"] for line in run("in").stdout.splitlines()] == RESULTS["same:0"]
    run("in --keep tags -o out.parquet")
    assert pq.read_table("out.parquet")["tags"].to_pylist() == [["é"], ["b"], ["é"]]


def test_a_folder_of_parts_with_numbered_columns_and_a_null():
    Path("parts/_delta_log").mkdir(parents=True), Path("parts/_SUCCESS").touch()
    pq.write_table(pa.table({"add": [1]}), "parts/_delta_log/0.checkpoint.parquet")
    for part, first in enumerate([[decimal.Decimal("1.125"), None], [2.0, 3.0]]):
        pq.write_table(pa.table({"x_0": first, "x_1": [7, 8], "name": ["a", "b"]}), f"parts/{part}.parquet")
    result = run("parts --skip-bad")
    assert [json.loads(line)["y:0"] for line in result.stdout.splitlines()] == [[-1.125, -7], [-2, -7], [-3, -8]]
    assert "0.parquet, row 2: there is no value for 'x:0'" in result.stderr and "warning" not in result.stderr


def test_a_type_that_shows_late_is_taken():
    notes = [None, 1, 2.5]
    Path("in.jsonl").write_text("\n".join(json.dumps({"x": [1, 2], "name": "a", "note": x}) for x in notes))
    run("in.jsonl --keep note --batch-size 1 -o out.arrow")
    assert pa.ipc.open_file(Path("out.arrow").read_bytes()).read_all()["note"].to_pylist() == notes


def test_a_failed_run_keeps_its_rows_or_else_the_old_file():
    pq.write_table(pa.table({"x": [[1, 2]] * 300 + [[1]], "name": ["a"] * 301}), "in.parquet")
    Path("cut.parquet").write_bytes(Path("in.parquet").read_bytes()[:-9])
    assert "row 301" in run("in.parquet --batch-size 1 -o out.parquet", status=1).stderr
    assert "cut.parquet is damaged" in run("cut.parquet --skip-bad -o out.parquet", status=1).stderr
    assert pq.read_table("out.parquet")["y:0"].to_pylist() == [[-1, -2]] * 300
    assert not list(Path().glob(".graphkiln*"))


@pytest.mark.parametrize("notes", [[2**53 + 1, 0.5], [1] * 256 + ["007"]], ids=["first group", "later"])
def test_a_value_that_its_column_cannot_hold_ends_the_run(notes):
    Path("in.jsonl").write_text("\n".join(json.dumps({"x": [1, 2], "name": "a", "note": x}) for x in notes))
    assert "Arrow cannot hold" in run("in.jsonl --keep note --batch-size 1 -o out.parquet", status=1).stderr
    assert pq.read_table("out.parquet")["note"].to_pylist() == notes[:-1]


def test_signed_and_unsigned_columns_are_joined_exactly():
    g = Graph()
    g.op("Identity", g.placeholder("x", [None, 2], "uint64"), name="y")
    Path("m.pb").write_bytes(g.proto.SerializeToString())
    pq.write_table(pa.table({"x_0": pa.array([2**63 + 1], pa.uint64()), "x_1": [1]}), "in.parquet")
    assert json.loads(run("in.parquet").stdout) == {"y:0": [2**63 + 1, 1]}


@pytest.mark.parametrize(
    ("names", "rows"), [('["a"]', {"y:0": [[-1, -2]], "same:0": ["a"]}), ("[]", {"y:0": [[[-1, -2]]], "same:0": [[]]})]
)
def test_one_call_is_a_table_or_else_one_row(names, rows):
    flags = ["run", "m.pb", "--target=reference", "-i", "x=[[1,2]]", "-i", f"name={names}", "-o", "out.parquet"]
    assert CliRunner().invoke(main, flags, catch_exceptions=False).exit_code == 0
    assert pq.read_table("out.parquet").to_pydict() == rows
