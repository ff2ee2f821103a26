"""The lookup table that traces capture."""

import gc
import pickle

import numpy as np

import graphkiln as gk
from graphkiln._tracing.running.resources import PROCESS
from graphkiln._tracing.table import Table

WORDS = ["b", "c", "a"]


def lookup():
    table = Table(["a", "b"], np.array([10, 20]))
    inner = gk.function(lambda words: table.find(words, -1))
    return gk.function(
        lambda words: gk.ops.cond(gk.ops.size(words) > 0, lambda: inner(words), lambda: table.find(words, 0)),
        [gk.TensorSpec([None], "string")],
    )


def test_at_once_and_in_traces():
    assert Table([5, 7], ["x", "y"]).find([7, 6], "?").tolist() == [b"y", b"?"]
    assert lookup()(WORDS).tolist() == [20, -1, 10]


def test_a_pickle_holds_its_contents():
    assert pickle.loads(pickle.dumps(Table([5, 7], [1, 2]))).find([7, 6], 0).tolist() == [2, 0]


def test_it_goes_with_its_last_user():
    before = PROCESS.keys_of("table")
    table = Table([1], [2])
    (key,) = PROCESS.keys_of("table") - before
    del table
    gc.collect()
    assert key not in PROCESS.keys_of("table")


def test_exports_fill_it(tmp_path):
    function = lookup()
    gk.export_saved_model(function, tmp_path / "saved")
    gk.export_graph_def(function, tmp_path / "graph.pb")
    output = function.get_concrete_function().outputs[0].name
    del function
    gc.collect()
    for model in (
        gk.compile(tmp_path / "saved"),
        gk.compile(tmp_path / "graph.pb", outputs=[output], init=["init_all_tables"]),
    ):
        assert model.run({"words": WORDS})[0].tolist() == [20, -1, 10]
