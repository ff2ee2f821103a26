"""`gk.Session`. Its variables, batch ops and callbacks are tested in tests/runtime."""

import collections
import threading
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors
from support.engines import ENGINES, TARGETS, session_on, together
from support.graph_builder import Graph

Pair = collections.namedtuple("Pair", "left right")


def chain():
    g = Graph()
    x = g.placeholder("x", [None])
    inner = g.op("Neg", x, name="inner")
    return g, x, inner, g.op("Square", inner, name="y")


@pytest.mark.parametrize("engine", ENGINES)
def test_fetches_keep_their_nesting(engine):
    g, x, inner, y = chain()
    total = g.op("Sum", y, g.const(0, np.int32))
    with session_on(engine, g) as session:
        found = session.run({"a": [total, ("inner", total)], "b": Pair("y:0", inner), "c": []}, {x: [3]})
    assert found == {"a": [9, (None, 9)], "b": ([9], [-3]), "c": []}
    assert (type(found["a"][0]), type(found["b"])) == (np.float32, Pair)


@pytest.mark.parametrize("engine", ENGINES)
def test_an_inner_tensor_can_be_fed(engine):
    g, x, inner, y = chain()
    with session_on(engine, g) as session:
        assert session.run(y, {inner: [2, 3]}).tolist() == [4, 9]
        assert session.run([y, x], {inner: [2], x: [7]}) == [[4], [7]]
        with pytest.raises(errors.InvalidArgumentError, match="You must feed a value for placeholder tensor 'x'"):
            session.run(y)


def test_nodes_that_are_added_later_are_seen():
    g = Graph()
    with gk.Session(g.proto, target="reference") as session:
        v = g.resource_variable("v", 5)
        session.run("v/init")
        assert session.run(g.op("Neg", g.read(v))) == -5


def test_options_apply_to_each_run(tmp_path):
    g = Graph()
    y = g.op("Mul", g.op("Mul", g.placeholder("x"), g.placeholder("k", [])), g.ref_variable("v", 10))
    (path := tmp_path / "graph.pb").write_bytes(g.proto.SerializeToString())
    with gk.Session(path, init=["v/init"], constants={"k": 2}, shapes={"x": [1]}, target="reference") as session:
        assert [session.run(y, {"x": [1]}), session.run(y, {("x:0", "k:0"): ([1], 3)})] == [[20], [30]]
        with pytest.raises(errors.InvalidArgumentError, match=r"must have shape \[1\]"):
            session.run(y, {"x": [1, 2]})


@pytest.mark.parametrize(
    ("fetches", "feeds", "message"),
    [
        ("iner:0", None, "did you mean 'inner'"),
        (None, None, "expected the name of a tensor or a node"),
        ("y:0", [1], "feed_dict must map tensors to values"),
        ("y:0", {"x": [1], "x:0": [1]}, "fed more than once"),
        ("y:0", {"x:0": [[1]]}, "must have rank 1"),
    ],
)
def test_bad_arguments(fetches, feeds, message):
    with gk.Session(chain()[0].proto, target="reference") as session, pytest.raises(errors.OpError, match=message):
        session.run(fetches, feeds)


@pytest.mark.parametrize("engine", TARGETS)
def test_closing_wakes_the_calls_that_wait(engine):
    g, waiting = Graph(), threading.Semaphore(0)
    x = g.placeholder("x", [None])
    index, own_id = g.const([[1, 0, 1], [2, 1, 2]], np.int64), g.const(1, np.int64)
    signalled = g.py_func(lambda rows: waiting.release() or rows, [x], [np.float32])
    fetches = [
        g.batch([signalled], batch_timeout_micros=10**12)[0],
        g.op("Unbatch", signalled, index, g.const(3, np.int64), timeout_micros=10**12),
        g.op("UnbatchGrad", x, index, signalled, own_id),
    ]

    def close():
        assert all(waiting.acquire(timeout=30) for _ in fetches)
        session.close()

    with session_on(engine, g) as session:
        results = together(close, *(lambda fetch=fetch: session.run(fetch, {x: [1, 2]}) for fetch in fetches))
        assert list(map(type, results[1:])) == [errors.CancelledError] * 3
        with pytest.raises(errors.FailedPreconditionError, match="closed Session"):
            session.run(fetches[0], {x: [1]})


@pytest.mark.parametrize("as_variable", [False, True])
def test_fetch_sets_share_packed_weights(as_variable):
    g, weights = Graph(), np.random.default_rng(0).random((1024, 1024), np.float32)
    x = g.placeholder("x", [None, 1024])
    y = g.op("MatMul", x, g.read(g.resource_variable("w", weights)) if as_variable else g.const(weights))
    others = [g.op(op_type, y) for op_type in ("Neg", "Abs", "Square")]
    feeds = {x: np.eye(2, 1024)}
    with gk.Session(g.proto, init=["w/init"] if as_variable else None) as session:
        assert np.array_equal(session.run(y, feeds), weights[:2])
        tracemalloc.start()
        try:
            results = [session.run(other, feeds) for other in others]
            arrays = tracemalloc.take_snapshot()
        finally:
            tracemalloc.stop()
    assert np.array_equal(results[0], -weights[:2])
    assert max(trace.size for trace in arrays.traces) < weights.nbytes


def test_a_config_gives_the_threads_and_the_timeout():
    g, x, _, y = chain()
    config = SimpleNamespace(intra_op_parallelism_threads=1, operation_timeout_in_ms=1500)
    with gk.Session(g.proto, config=config, target="reference") as session:
        assert (session._compiler.options.threads, session._timeout) == (1, 1.5)
        assert session.run(y, {x: [3]}) == [9]
    with gk.Session(g.proto, config=config, target="reference", threads=2, timeout=9) as session:
        assert (session._compiler.options.threads, session._timeout) == (2, 9)
    with pytest.raises(errors.InvalidArgumentError, match="config must be a ConfigProto, got dict"):
        gk.Session(g.proto, config={"threads": 1})
