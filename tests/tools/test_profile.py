"""The counts behind `graphkiln bench --profile`. Times are not checked."""

import itertools
import json

import numpy as np
from click.testing import CliRunner

from graphkiln.ir.location import Location
from graphkiln.tools.cli import main
from graphkiln.tools.reports.profile import label_of
from support.graph_builder import Graph


def test_work_follows_the_extents_of_the_call_and_the_trace_is_in_order(tmp_path):
    g, weights = Graph(), np.random.default_rng(0).normal(size=(64, 64))
    x = g.op("MatMul", g.placeholder("x", [None, 3]), g.const(weights[:3]), name="call/net/first")
    g.op("MatMul", x, g.const(weights), name="call/net/second")
    (tmp_path / "m.pb").write_bytes(g.proto.SerializeToString())
    np.save(tmp_path / "x.npy", np.ones((9, 3), np.float32))
    arguments = ["--input", f"x={tmp_path / 'x.npy'}", "--seconds", "0", "--json", "--trace", tmp_path / "t.json"]
    result = CliRunner().invoke(main, ["bench", str(tmp_path / "m.pb"), *map(str, arguments)], catch_exceptions=False)
    figures = json.loads(result.stdout)
    work = {
        kernel["label"].split()[0]: (kernel["calls"], kernel["flops"], kernel["bytes"]) for kernel in figures["kernels"]
    }
    assert work == {
        "first": (1, 2 * 9 * 3 * 64, 4 * (9 * 3 + 3 * 64 + 9 * 64)),
        "second": (1, 2 * 9 * 64 * 64, 4 * (9 * 64 + 64 * 64 + 9 * 64)),
    }
    assert min(figures["roofline"].values()) > 0
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["first  (MatMul)", "second  (MatMul)"]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))


def test_a_kernel_is_named_by_its_own_node():
    shared, conv, last = Location("relu", "Relu"), Location("b/conv", "Conv2D"), Location("b/add", "AddV2")
    assert label_of(Location.fuse([shared, conv, last])) == "b/conv  (Conv2D, Relu, AddV2)"
    assert label_of(Location.fuse([shared, last])) == "b/add  (AddV2, Relu)"
