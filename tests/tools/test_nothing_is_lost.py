"""Every line of a table is scored or reported, integers keep their digits, and a stopped command spoils no file."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln._formats import drafts
from graphkiln.runtime.interrupts import deferring_interrupts, keeping_interrupts, terminating_gently
from graphkiln.tools.cli import main
from support.graph_builder import Graph
from support.serving import wait_until

ODD, HUGE = 2**53 + 1, 2**63 + 1
TABLE_FLAGS = ["--records in.csv", "--input x=in.csv -o -"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def echo(**inputs):
    """Writes a model that gives back its inputs, each declared by a dtype and a shape."""
    g = Graph()
    for name, (dtype, *shape) in inputs.items():
        g.op("Identity", g.placeholder(name, shape, dtype), name=f"{name}_out")
    Path("m.pb").write_bytes(g.proto.SerializeToString())


def run(content, flags="--records in.csv", status=0):
    """The values of each input in the order of the rows, and standard error."""
    Path("in.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    result = CliRunner().invoke(main, shlex.split(f"run m.pb --target reference {flags}"), catch_exceptions=False)
    assert result.exit_code == status, result.output
    columns = {}
    for row in map(json.loads, result.stdout.splitlines()):
        for name, value in row.items():
            columns.setdefault(name.removesuffix("_out:0"), []).extend([value] if "--records" in flags else value)
    return columns, result.stderr


@pytest.mark.parametrize("separator", [",", ", ", " ; ", "|", " "])
@pytest.mark.parametrize("strays", [{5: '"5in'}, {5: '"5in', 1200: '"6in'}, {1100: '"5in', 1200: '6in"'}, {1499: '"'}])
def test_a_stray_quote_spoils_one_row(separator, strays):
    echo(price=(np.int32, None), name=(object, None))
    names = [strays.get(i, f"item{i}") for i in range(1500)]
    content = "".join(f"{price}{separator}{name}\n" for price, name in [("price", "name"), *enumerate(names)])
    assert f"line {min(strays) + 2}: the quotes are not balanced" in run(content, status=1)[1]
    columns, told = run(content, "--records in.csv --skip-bad")
    good = [i for i, name in enumerate(names) if name[0] != '"']
    assert (columns["price"], columns["record"]) == (good, [i + 1 for i in good])
    assert f"skipped {1500 - len(good)} bad" in told


def test_stray_quotes_around_rows_that_are_not_all_numbers():
    echo(price=(np.int32, None), name=(object, None))
    flags = "--records in.csv --skip-bad"
    assert run('price,name\n1,"5in\nNA,a\nNA,b\n4,6in"\n', flags)[0]["record"] == [4]
    assert run('name,price\nz,"1\nb",2\nc,3\n', flags)[0]["record"] == [2, 3]
    assert "2 lines, from line 3" in run('price,name\n1,"5in\nx,a\ny,6in"\n', flags)[1]


def test_cells_may_span_lines_and_be_padded():
    echo(price=(np.int32, None), name=(object, None))
    columns, told = run('price ; name\n1 ; "a\n\nb; c"\n"2" ; "say ""x"" ; y" \n')
    assert columns == {"price": [1, 2], "name": ["a\n\nb; c", 'say "x" ; y']} and "warning" not in told
    assert "line 3 is passed over as the rest of a quoted cell" in run('price,name\n1,"5in\n2,6in"\n')[1]


@pytest.mark.parametrize("flags", TABLE_FLAGS)
@pytest.mark.parametrize("first", ["NA,NA", "null,", ",2", "#N/A,#VALUE!", "?,?", "1,oops"])
def test_a_bad_first_row_is_no_header(flags, first):
    echo(x=(np.float32, None, None))
    told = run(f"{first}\n1,2\n3,4\n", flags, status=1)[1]
    assert "line 1:" in told or "in.csv:1:" in told or "has 2 cells" in told


@pytest.mark.parametrize("flags", TABLE_FLAGS)
@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("oops\n1\n2\n", "line 1 is passed over as a header that does not name the input"),
        ("Survey\n2 waves\nx\n1\n2\n", "2 lines, from line 1, are passed over as text above the table"),
        ("#\n" * 99 + "x\n1\n2\n", "99 lines, from line 1, are"),
        ("x\n1\n# 5\n2\n", "line 3 is passed over as a comment"),
        ('x\n1\n# a,"b\n2\x1a', "line 3 is passed over as a comment"),
        ("x\n1\n\n2\n", "line 3 is passed over as empty"),
        ("x\n1\nx\n2\n", "line 3 is passed over as the header again"),
        ("x\n1\n2\n\n\n", ""),
    ],
)
def test_a_line_that_is_no_record_is_reported(flags, content, words):
    echo(x=(np.float32, None))
    columns, told = run(content, flags)
    assert columns == {"x": [1, 2]} and words in told and ("warning" in told) == bool(words)


def test_text_may_begin_as_a_comment_does():
    echo(title=(object, None), body=(object, None))
    assert run("title,body\n# 1 seller,\n#tag,b\n")[0] == {"title": ["# 1 seller", "#tag"], "body": ["", "b"]}


def test_lines_and_json_report_what_they_pass_over():
    echo(x=(object, None))
    assert "line 2 is passed over as empty" in run("a\n\nb\n", "--records in.csv --format lines")[1]
    assert "line 1 is passed over as a title" in run('NA\n"a"\n', "--records in.csv --format jsonl")[1]


@pytest.mark.parametrize("flags", TABLE_FLAGS)
@pytest.mark.parametrize("width", [2, None])
@pytest.mark.parametrize(
    ("content", "more"),
    [
        ("x_1,id,x_0\n2,a,1.5\n4,b,3\n", ""),
        ('id,X\n7,"[1.5, 2]"\n8,"[3, 4]"\n', ""),
        ("b:a\n2:1,500\n4:3\n", "--column x=a,b --delimiter : --decimal ,"),
        ("x\n1.5,2\n3,4\n", ""),
        (",a,b\n0,1.5,2.0\n1,3.0,4.0\n", ""),
        (",0,1\n0,1.5,2.0\n1,3.0,4.0\n", ""),
        ("0,1\n1.5,2.0\n3.0,4.0\n", ""),
        ("\ta\tb\n7\t1.5\t2\n9\t3\t4\n", ""),
        ('"","a","b"\n"first",1.5,2\n"second",3,4\n', ""),
        ("\t1.5\t2\n\t3\t4\n", ""),
        ("é,ü\n1.5,2\n3,4\n".encode("cp1252"), "--encoding cp1252"),
    ],
)
def test_both_flags_read_a_table_alike(flags, width, content, more):
    echo(x=(np.float32, None, width))
    assert run(content, f"{flags} {more}")[0] == {"x": [[1.5, 2], [3, 4]]}


def test_inputs_take_their_own_columns():
    echo(a=(np.int32, None), b=(np.int32, None, 1), x=(np.int32, None, 2))
    columns, _ = run("b,a\n1,2\n3,4\n", "-i a=in.csv -i b=in.csv -i x=in.csv -o -")
    assert columns == {"a": [2, 4], "b": [[1], [3]], "x": [[1, 2], [3, 4]]}
    echo(x=(np.int32, None, 2))
    for content in ("x,y\n0,1\n2,3\n", "0,1\n2,3\n", "0 1\n# more x\n2 3\n"):
        assert run(content, TABLE_FLAGS[1])[0] == {"x": [[0, 1], [2, 3]]}
    echo(x=(np.int32, None, None))
    assert "takes only one of 2 columns" in run("x,y\n0,1\n", TABLE_FLAGS[1])[1]


@pytest.mark.parametrize("flags", [*TABLE_FLAGS, "--records in.csv --format jsonl"])
@pytest.mark.parametrize("line", [2, 70_000])
def test_text_that_does_not_decode_is_placed(flags, line):
    echo(x=(np.float32, None))
    told = run(b"1.5\n" * (line - 1) + b"\xa35\n1\n", flags, status=1)[1]
    assert f"in.csv, line {line}: the byte 0xa3 is not utf-8" in told and "--encoding" in told


@pytest.mark.parametrize(("dtype", "wide"), [(np.int64, ODD), (np.int64, -ODD), (np.uint64, HUGE)])
@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{}0e-1"])
def test_integers_keep_their_digits_in_text(dtype, wide, spelling):
    echo(x=(dtype, None))
    text = spelling.format(wide)
    for content, flags in [
        *((f"x\n{text}\n2.0\n", flags) for flags in TABLE_FLAGS),
        (f'"{wide:,}.00"\n2\n', TABLE_FLAGS[0]),
        (f"{text}\n2.0\n", "--records in.csv --format jsonl"),
        (f"[{text}, 2.0]", "--records in.csv --format json"),
        (f"[{text}, 2.0]", TABLE_FLAGS[1]),
        ("", f"--input x={text},2.0 -o -"),
        ("", f"--constant x={text},2.0 -o -"),
    ]:
        assert run(content, flags)[0] == {"x": [wide, 2]}, flags


@pytest.mark.parametrize("text", [f"{ODD}.5", str(2**63), f"{-(2**63) - 1}.0"])
def test_a_number_that_int64_does_not_hold_is_refused(text):
    echo(x=(np.int64, None))
    for flags in (*TABLE_FLAGS, "--records in.csv --format jsonl", f"--input x={text},1"):
        assert "does not fit" in run(f"{text}\n1\n", flags, status=1)[1]


def test_integers_keep_their_digits_in_lists():
    echo(x=(np.uint64, None))
    model, same = gk.compile("m.pb", target="reference"), gk.function(lambda x: x + 0, [gk.TensorSpec([2], np.uint64)])
    for given in ([HUGE, 1], (HUGE, 1.0), [np.uint64(HUGE), np.int64(1)], np.array([HUGE, True], object)):
        assert model(given).tolist() == [HUGE, 1]
    with pytest.raises(gk.errors.InvalidArgumentError, match="-1, which does not fit"):
        model([HUGE, -1])
    for found in (
        same([HUGE, 1]),
        gk.ops.constant([HUGE, 1]),
        gk.RaggedTensor.from_rows([[HUGE], [1]]).values,
        gk.py_function(lambda: [[HUGE, 1]], [], np.uint64),
    ):
        assert np.asarray(found).tolist() == [HUGE, 1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_the_rows_so_far_or_the_old_file(number):
    echo(x=(np.float32, None))
    Path("out.npz").write_text("old")
    flags = "run m.pb --target reference --records - --format jsonl -o out.npz"
    with subprocess.Popen([sys.executable, "-m", "graphkiln.tools", *flags.split()], stdin=subprocess.PIPE) as process:
        process.stdin.write(b"1.5\n" * 500_000)  # far more than a pipe holds, so that some have been scored
        wait_until(lambda: len(os.listdir()) == 3)
        assert Path("out.npz").read_text() == "old"
        process.send_signal(number)
        assert process.wait(60) != 0
    if number == signal.SIGKILL:
        assert Path("out.npz").read_text() == "old"
        gk.compile("m.pb", target="reference").save("m.pb")
    else:
        assert set(np.load("out.npz")["x_out:0"].tolist()) == {1.5}
    assert sorted(os.listdir()) == ["m.pb", "out.npz"]


def test_a_draft_is_swept_only_when_its_writer_is_gone(monkeypatch):
    monkeypatch.setattr(drafts, "_NAMES_LISTED_PER_SAVE", 1)
    with drafts.replacing("a") as first:
        first.write(b"a")
        Path(".graphkiln-notes").touch()
        Path(".graphkiln-" + "0" * 12).touch()
        for _ in range(5):
            with drafts.replacing("b"):
                pass
    assert (sorted(os.listdir()), Path("a").read_text()) == ([".graphkiln-notes", "a", "b"], "a")


def test_an_interrupt_waits_for_the_end_of_a_batch():
    steps = []
    with pytest.raises(KeyboardInterrupt), terminating_gently(), keeping_interrupts() as interrupts:
        with interrupts.held():
            with deferring_interrupts():  # as when the batch compiles something
                signal.raise_signal(signal.SIGTERM)
            steps.append("this batch")
        steps.append("the next")
    assert steps == ["this batch"] and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
