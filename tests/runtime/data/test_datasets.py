"""What needs no TensorFlow to check: a pipeline from end to end, and how one is stopped."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln.dialects.tf.datasets import KIND_OF
from graphkiln.runtime.data import handlers
from graphkiln.runtime.state.philox import random_words
from graphkiln.tools.cli import main
from support.engines import ENGINES, TARGETS, session_on
from support.graph_builder import Graph, element, shape_attr


def declaring(shape=()):
    return {"output_types": (element(np.int64),), "output_shapes": (shape_attr(shape),)}


def number(g, value):
    return g.const(value, np.int64)


def counted(g, stop):
    return g.op("RangeDataset", number(g, 0), number(g, stop), number(g, 1), **declaring())


def iterated(g, dataset, shape=()):
    iterator = g.op("IteratorV2", shared_name="", container="", **declaring(shape))
    return g.op("MakeIterator", dataset, iterator), g.op("IteratorGetNext", iterator, name="next", **declaring(shape))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_pipeline_ends_and_starts_again(engine):
    g = Graph()
    factor = g.placeholder("factor", [], np.int64)
    scale = g.function("scale", [np.int64] * 2, lambda f, x, k: f.op("Mul", x, k))
    scaled = g.op("MapDataset", counted(g, 5), [factor], f=scale, **declaring())
    start, batch = iterated(
        g, g.op("BatchDatasetV2", scaled, number(g, 3), g.const(False, bool), **declaring([None])), [None]
    )
    with session_on(engine, g) as session:
        with pytest.raises(gk.errors.FailedPreconditionError, match="has not been initialized"):
            session.run(batch)
        for k in (2, -1):
            session.run(start, {factor: k})
            assert [session.run(batch).tolist() for _ in range(2)] == [[0, k, 2 * k], [3 * k, 4 * k]]
            with pytest.raises(gk.errors.OutOfRangeError, match="End of sequence"):
                session.run(batch)


@pytest.mark.parametrize("target", TARGETS)
def test_an_endless_search_times_out(target):
    g = Graph()
    never = g.function("never", [np.int64], lambda f, x: f.op("Less", x, number(f, 0)))
    start, found = iterated(g, g.op("FilterDataset", counted(g, 1 << 60), [], predicate=never, **declaring()))
    with session_on(target, g) as session:
        session.run(start)
        with pytest.raises(gk.errors.DeadlineExceededError):
            session.run(found, timeout=0.05)


@pytest.mark.parametrize("target", TARGETS)
def test_an_interrupted_iterator_does_not_seem_to_have_ended(target):
    def interrupt(x):
        raise KeyboardInterrupt

    g = Graph()
    callback = g.function("callback", [np.int64], lambda f, x: f.py_func(interrupt, [x], [np.int64]))
    start, item = iterated(g, g.op("MapDataset", counted(g, 3), [], f=callback, **declaring()))
    with session_on(target, g) as session:
        session.run(start)
        with pytest.raises(KeyboardInterrupt):
            session.run(item)
        with pytest.raises(gk.errors.FailedPreconditionError, match="interrupted"):
            session.run(item)


def test_a_call_times_out_while_another_has_the_iterator():
    entered, may_leave = threading.Event(), threading.Event()

    def wait(x):
        entered.set()
        may_leave.wait(10)
        return x

    g = Graph()
    callback = g.function("callback", [np.int64], lambda f, x: f.py_func(wait, [x], [np.int64]))
    start, item = iterated(g, g.op("MapDataset", counted(g, 3), [], f=callback, **declaring()))
    with session_on("reference", g) as session, ThreadPoolExecutor(1) as pool:
        session.run(start)
        first = pool.submit(session.run, item)
        entered.wait()
        for fetch in (item, start):
            with pytest.raises(gk.errors.DeadlineExceededError):
                session.run(fetch, timeout=0.01)
        assert not first.done()
        may_leave.set()
        assert [first.result(), session.run(item)] == [0, 1]


def test_inspect_finds_the_initializer(tmp_path):
    g = Graph()
    start, _ = iterated(g, counted(g, 3))
    (path := tmp_path / "m.pb").write_bytes(g.proto.SerializeToString())
    assert f"--init {start}" in CliRunner().invoke(main, ["inspect", str(path), "--output", "next"]).output


def test_philox_gives_its_published_first_block():
    assert list(itertools.islice(random_words(0, 0), 4)) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_each_kind_of_op_has_a_handler():
    assert set(KIND_OF.values()) == handlers.MAKERS.keys() | handlers._ACTIONS.keys()
