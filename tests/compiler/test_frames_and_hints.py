"""Frames as feeds, and what a first call that compiles says."""

import re

import numpy as np
import pytest

import graphkiln as gk
from support.graph_builder import Graph, element


@pytest.mark.parametrize(("library", "maker"), [("pyarrow", "table"), ("pandas", "DataFrame"), ("polars", "DataFrame")])
def test_a_frame_is_fed_by_column_name(library, maker):
    make, g = getattr(pytest.importorskip(library), maker), Graph()
    g.op("Mul", g.placeholder("a", [None, 1]), g.placeholder("b", [None, 2]), name="y")
    g.op("Identity", g.placeholder("s", [None], object), name="t")
    model = gk.compile(g.proto, target="reference")
    columns = {"other": [None, 1, 2], "s": ["é", "", "c"], "b": [[1, 2], [3, 4], [5, 6]], "a": [1.0, 2.0, 0.5]}
    for y, t in (model.run(make(columns)), model(make(columns))):
        assert y.tolist() == [[1, 2], [6, 8], [2.5, 3]] and t.tolist() == ["é".encode(), b"", b"c"]
    with pytest.raises(gk.errors.InvalidArgumentError, match="one column named 'b', but it has 'a', 's'"):
        model.run(make({"a": [1], "s": ["x"]}))


def unknown_rank(g):
    g.op("Softmax", g.placeholder("any"))
    return {"any": np.ones((2, 3))}, "shapes={'any': [None, None]}"


def fed_axis(g):
    g.op("Sum", g.placeholder("x", [2, 3]), g.op("Neg", g.placeholder("axis", [], np.int32)))
    return {"x": np.ones((2, 3)), "axis": 1}, "constants={'axis': 1}"


def fed_boolean(g, name="flat", shape=()):
    sides = g.op("Switch", g.placeholder("x", [2, 3]), g.placeholder(name, shape, bool))
    merged, _ = g.op("Merge", [sides[0], g.op("Reshape", sides[1], g.const([6], np.int32))])
    g.op("Softmax", merged)
    return {"x": np.ones((2, 3)), name: True}, f"constants={{'{name}': True}}"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("build", [unknown_rank, fed_axis, fed_boolean, lambda g: fed_boolean(g, "unranked", None)])
def test_a_hint_comes_once_and_its_option_works(build, caplog):
    feeds, option = build(g := Graph())
    model = gk.compile(g.proto, target="reference")
    model.run(feeds), model.run(feeds), gk.compile(g.proto, target="reference").run(feeds)
    (message,) = caplog.messages
    assert re.search("compile with (.*), or", message)[1] == option
    assert "specialize" in model.ir("prim")
    assert "specialize" not in gk.compile(g.proto, target="reference", **eval(f"dict({option})")).ir("prim")


def test_no_hint_where_no_option_helps(caplog):
    g = Graph()
    x = g.placeholder("x", [2, 3])
    g.op("Sum", x, g.op("Cast", g.op("Min", x, g.const([0, 1], np.int32)), DstT=element(np.int32)))
    model = gk.compile(g.proto, target="reference")
    assert model(np.ones((2, 3))).tolist() == [3, 3] and "specialize" in model.ir("prim") and not caplog.messages


def test_a_hint_about_many_inputs_stays_short(caplog):
    g = Graph()
    g.op("AddN", [g.op("Softmax", g.placeholder(f"x{n}", None)) for n in range(9)])
    gk.compile(g.proto, target="reference").run({f"x{n}": np.ones(2) for n in range(9)})
    (message,) = caplog.messages
    assert message.endswith("the rank of 'x0' and 8 more inputs. To do that ahead, compile with shapes=")
