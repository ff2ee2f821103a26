"""What the scheduler promises beyond TensorFlow's: no caller is harmed by another's bad request."""

import multiprocessing
from functools import partial

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors
from graphkiln.frontend.readers import load_model
from graphkiln.frontend.selection import Selection
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.text.printer import print_module
from support.batch_stress import mismatches
from support.engines import TARGETS, session_on, together
from support.graph_builder import Graph

NEVER = 50_000_000


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("form", ["function", "split", "unbatch"])
def test_tagged_requests_get_their_own_answers_and_errors(target, form):
    assert mismatches(form, target, threads=16, requests=1600) == []


@pytest.mark.parametrize("engine", TARGETS)
def test_rows_of_another_shape_form_another_batch(engine):
    g = Graph()
    x = g.placeholder("x", [1, None])
    y = g.batch_function(lambda f, rows: f.op("Neg", rows), [x], max_batch_size=2, batch_timeout_micros=NEVER)
    requests = [[[1]], [[2, 3]], [[4]], [[5, 6]]]
    with session_on(engine, g) as session:
        results = together(*(partial(session.run, y, {x: request}) for request in requests))
    assert [(-result).tolist() for result in results] == requests


@pytest.mark.parametrize("engine", TARGETS)
def test_a_bad_index_fails_only_its_own_request(engine):
    g = Graph()
    x = g.placeholder("x", [1], np.int32)
    options = {"max_batch_size": 2, "batch_timeout_micros": NEVER}
    y = g.batch_function(lambda f, ids: f.op("GatherV2", f.const([5, 6]), ids, f.const(0, np.int32)), [x], **options)
    with session_on(engine, g) as session:
        good, bad = together(partial(session.run, y, {x: [1]}), partial(session.run, y, {x: [9]}))
    assert (good.tolist(), type(bad)) == ([6], errors.InvalidArgumentError)
    assert "indices[0] = 9 is not in [0, 2)" in bad.message


@pytest.mark.parametrize("engine", TARGETS)
def test_a_body_may_use_its_own_batcher(engine):
    def outer(f, rows):
        return f.batch_function(lambda h, inner: h.op("Neg", inner), [rows], shared_name="one_thread")

    g = Graph()
    x = g.placeholder("x", [None])
    y = g.op("BatchFunction", [x], [], f=g.function("outer", [np.float32], outer), Tout=(x.dtype,),
             num_batch_threads=1, max_batch_size=10, batch_timeout_micros=0, shared_name="one_thread")  # fmt: skip
    with session_on(engine, g) as session:
        assert together(partial(session.run, y, {x: [1, 2]}))[0].tolist() == [-1, -2]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_threads():
    g = Graph()
    y = g.batch_function(lambda f, rows: f.op("Neg", rows), [g.placeholder("x", [None])])
    model = gk.compile(g.proto, outputs=[y], target="reference")
    assert model([1]).tolist() == [-1]
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(model([2]).tolist()), daemon=True)
    child.start()
    assert answers.get(timeout=30) == [-2]
    child.join()


def test_inlined_batch_ops_give_a_single_caller_the_same_results():
    g = Graph()
    rows, index, own_id = g.batch([g.placeholder("x", [None])], batch_timeout_micros=NEVER)
    squares = g.batch_function(lambda f, x: f.op("Square", x), [rows], batch_timeout_micros=NEVER)
    y = g.op("Unbatch", squares, index, own_id, timeout_micros=0)
    module = load_model(g.proto, Selection(outputs=[y, index])).module
    run_passes(module, "lower-batch-ops{inline}", verify_each=True)
    results = gk.compile(print_module(module), target="reference")([2, 3])
    assert [result.tolist() for result in results] == [[4, 9], [[0, 0, 2]]]
