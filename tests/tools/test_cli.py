"""`run`, `inspect`, `bench` and `translate`. tests/lit/tools covers `opt`."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from graphkiln.tools.cli import main
from support.graph_builder import Graph, Tensor

X, Y = [[1, 2], [3, 4]], [[10, -2], [30, -4]]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = Graph()
    g.op("Mul", g.placeholder("x", [None, 2]), g.const([10, -1]), name="y")
    save(g)


def save(graph, name="m.pb"):
    with open(name, "wb") as file:
        file.write(graph.proto.SerializeToString())


def graphkiln(line, status=0, stdin=None):
    result = CliRunner().invoke(main, shlex.split(line), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def results(arguments):
    return json.loads(graphkiln(f"run {arguments} --target reference -o -"))


@pytest.mark.parametrize(
    "content",
    [
        b"[[1, 2], [3, 4]]",
        b'{"x:0": [[1, 2], [3, 4]], "other": 0}',
        b"1,2\n3,4",
        b"1 2\n\n3   4\n",
        b"# made by hand\na\tb\n1.0\t2e0\n+3\t4\t\n",
        '"a";"b"\r\n"1,0";2\r\n3;4,00\r\n;\r\n'.encode("utf-16"),
    ],
)
def test_run_reads_text_files(tmp_path, content):
    (tmp_path / "x.dat").write_bytes(content)
    assert results("m.pb --input x=x.dat") == {"y:0": Y}


def test_run_reads_and_writes_numpy_files():
    np.save("x.npy", X)
    np.savez("all.npz", x=X)
    for flag in ("x=x.npy", "x:0=all.npz", "all.npz", "x=[[1,2],[3,4]]"):
        assert graphkiln(f"run m.pb --input {flag} -o out.npz") == "y:0  float32  [2,2]\n"
        assert np.load("out.npz")["y:0"].tolist() == Y
    assert "[[10., -1.]]" in graphkiln("run m.pb --input x=ones")


def test_run_with_strings(tmp_path):
    g = Graph()
    g.op("Identity", g.placeholder("s", [None], object), name="file")
    save(g)
    (tmp_path / "raw").write_bytes(b"\x01\0")
    assert results("m.pb --input s=007") == {"file:0": ["007"]}
    assert results("""m.pb --input 's=["a", "b"]'""") == {"file:0": ["a", "b"]}
    assert results("m.pb --input s=raw") == {"file:0": ["\x01\0"]}
    assert "zero bytes" in graphkiln("run m.pb --input s=raw -o out.npz", 1)
    graphkiln("run m.pb --input s=abc --output file -o out.npz")
    assert np.load("out.npz")["file"].tolist() == [b"abc"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run absent.pb", "absent.pb: no such file"),
        ("run m.pb", "must feed a value for placeholder tensor 'x' with dtype float and shape [?,2]"),
        ("run m.pb --input X=ones", "did you mean 'x'"),
        ("run m.pb --input x=absent.npy", "absent.npy: no such file, for the input 'x'"),
        ("run m.pb --input x=[[1,2,3]]", "must have shape [?,2], got [1,3]"),
        ("run m.pb --input x=m.pb", "m.pb is not a file of numbers"),
        ("run m.pb --input x=ragged.csv", "ragged.csv:2:1: error: this row has 1 cells, but the table has 2 columns"),
        ("run m.pb --input x=faulty.csv", "faulty.csv:1:1: error: 'x': '#DIV/0!' is not a number"),
        ("run m.pb --input x=unclear.csv", "'1,234' could mean thousands or a fraction"),
        ("run m.pb --input x=ones -o nowhere/out.npz", "cannot write nowhere/out.npz"),
        ("inspect ragged.csv", "expected a GraphDef"),
        ("opt m.pb", "`graphkiln translate` converts it"),
        ("translate m.pb -p tf-to-prim --to graphdef", "only the tf dialect"),
    ],
)
def test_bad_input_is_one_message(tmp_path, line, words):
    (tmp_path / "ragged.csv").write_text("1,2\n3\n")
    (tmp_path / "faulty.csv").write_text("#DIV/0!,2\n3,4\n")
    (tmp_path / "unclear.csv").write_text("1,234;5\n")
    assert words in graphkiln(line, 1)


@pytest.mark.parametrize("line", ["run m.pb --input x", "run m.pb --shape x=wide", "translate m.pb -tf-absent", "walk"])
def test_bad_usage(line):
    assert "Usage:" in graphkiln(line, 2)


def test_a_failure_leaves_the_old_output(tmp_path):
    (tmp_path / "out.npy").write_text("old")
    assert "one array" in graphkiln("run m.pb --input x=ones --output x,y -o out.npy", 1)
    graphkiln("translate m.pb --output-arrays absent -o new.mlir", 1)
    assert ((tmp_path / "out.npy").read_text(), sorted(os.listdir())) == ("old", ["m.pb", "out.npy"])


def test_inspect_gives_a_run_line_that_works():
    g = Graph()
    image, weights = g.placeholder("my image", [None, None, None, 1]), g.ref_variable("w", np.ones((40, 40, 1, 3)))
    g.proto.node[-1].name = "w/Assign"
    g.op("Conv2D", image, weights, strides=(1, 1, 1, 1), padding="VALID", name="features")
    save(g, "it's.pb")
    report = graphkiln('inspect "it\'s.pb"')
    for words in ("GraphDef (binary)", "my image:0  float32  [?,?,?,1]", "features:0  float32  [?,?,?,3]", "Conv2D 1"):
        assert words in report
    line = report.splitlines()[-1].strip().removeprefix("graphkiln ")
    assert graphkiln(f"{line} --target reference").startswith("features:0  float32  [1,185,185,3]")


def test_a_file_of_functions_stands_in_for_unsupported_ops():
    g = Graph()
    scaled = g.node("Scale", [g.placeholder("x", [2])], name="scaled")
    g.node("Addons>Shift", [Tensor(scaled, None)], name="y")
    save(g)
    Path("mine.py").write_text("def Scale(x):\n    return x * 3\npy_funcs = {'Addons>Shift': lambda x: x + 1}\n")
    assert "--py-funcs" in graphkiln("run m.pb --input x=[1,2]", status=1)
    assert "[4., 7.]" in graphkiln("run m.pb --input x=[1,2] --py-funcs mine.py")
    assert "Unsupported ops: none" in graphkiln("inspect m.pb --py-funcs mine.py")
    assert "agrees" in graphkiln("verify m.pb --against reference --py-funcs mine.py")


def test_ops_that_are_left_out_on_purpose_say_so():
    g = Graph()
    g.op("DebugNanCount", g.placeholder("x", [2]))
    save(g)
    assert "left out on purpose" in graphkiln("inspect m.pb")
    assert "left out on purpose" in graphkiln("run m.pb --input x=[1,2]", status=1)


def test_inspect_lists_unsupported_ops():
    g = Graph()
    x = g.placeholder("x", [1])
    for op_type in ("Mystery", "Mystery", "Riddle"):
        g.node(op_type, [x], name=f"{op_type}\x1b{len(g.proto.node)}")
    save(g)
    assert "Unsupported ops:\n  Mystery  Mystery\\x1b1 and 1 more\n  Riddle  Riddle\\x1b3\n" in graphkiln(
        "inspect m.pb"
    )


def test_bench():
    figures = json.loads(graphkiln("bench m.pb --shape x=3,2 --seconds 0 --json"))
    assert (figures["inputs"], figures["calls"]) == ({"x:0": [3, 2]}, 5)
    assert 0 < figures["min_ms"] <= figures["median_ms"] <= figures["p99_ms"]
    assert "x [1,2]" in graphkiln("bench m.pb --input x=ones --seconds 0")


def test_bench_profile():
    (kernel,) = json.loads(graphkiln("bench m.pb --seconds 0 --json --profile"))["kernels"]
    assert (kernel["share"], "y" in kernel["nodes"]) == (1, True)
    assert "100.0%  y  (Mul)" in graphkiln("bench m.pb --seconds 0 --profile")


def test_translate_there_and_back(tmp_path):
    text = graphkiln("translate --input-arrays x --input-shapes 2,2", stdin=(tmp_path / "m.pb").read_bytes())
    assert "@main(%arg0: tensor<2x2xf32>)" in text
    graphkiln("translate - -o back.pbtxt", stdin=text)
    assert (tmp_path / "back.pbtxt").read_text().startswith("node {")
    graphkiln("translate m.pb -o m.mlir --constants-file m.bin --elide-above 1")
    assert '#gk.stored<"m.bin"' in (tmp_path / "m.mlir").read_text()
    for file in ("back.pbtxt", "m.mlir"):
        assert results(f"{file} --input x=[[1,2],[3,4]]") == {"y:0": Y}


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_progress_shows_only_on_a_terminal():
    command = [sys.executable, "-m", "graphkiln.tools", "run", "m.pb", "--input", "x=ones", "--target", "reference"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    reader, terminal = os.openpty()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(reader, 1 << 16)
    os.close(terminal)
    os.close(reader)
    assert b"reading the model" in shown


def test_a_table_that_begins_like_a_bitmap_is_a_table(tmp_path):
    (tmp_path / "plain.csv").write_text("1,2\n3,4\n")
    (tmp_path / "titled.csv").write_text("BMI,age\n1,2\n3,4\n")
    assert graphkiln("run m.pb --input x=titled.csv") == graphkiln("run m.pb --input x=plain.csv")


def test_a_name_outside_the_code_page_is_escaped(tmp_path):
    g = Graph()
    g.op("Neg", g.placeholder("x", [2], np.float32), name="结果")
    (tmp_path / "m.pb").write_bytes(g.proto.SerializeToString())
    result = CliRunner(charset="cp1252").invoke(main, ["inspect", str(tmp_path / "m.pb")], catch_exceptions=False)
    assert result.exit_code == 0 and r"\u7ed3\u679c" in result.stdout
