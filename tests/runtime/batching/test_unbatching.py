"""Unbatch and UnbatchGrad, fed directly. Each scenario also runs on TensorFlow, under the `oracle` marker."""

from functools import partial

import numpy as np
import pytest

from graphkiln import errors
from support.engines import ENGINES, TARGETS, session_on, together
from support.graph_builder import Graph

NO_INDEX = np.zeros((0, 3), np.int64)
on_all = pytest.mark.parametrize("engine", ENGINES)


def unbatch_graph(timeout_micros):
    g = Graph()
    operands = g.placeholder("data"), g.placeholder("index", None, np.int64), g.placeholder("id", None, np.int64)
    g.op("Unbatch", *operands, timeout_micros=timeout_micros, name="y")
    return g


def unbatch(session, data, index, own_id):
    return session.run("y:0", {"data:0": data, "index:0": index, "id:0": own_id}).tolist()


def gradient_graph():
    g = Graph()
    index, own_id = g.placeholder("index", None, np.int64), g.placeholder("id", None, np.int64)
    g.op("UnbatchGrad", g.placeholder("original"), index, g.placeholder("grad"), own_id, name="y")
    return g


def gradient(session, original, index, grad, own_id):
    return session.run("y:0", {"original:0": original, "index:0": index, "grad:0": grad, "id:0": own_id}).tolist()


@on_all
def test_rows_wait_for_a_caller_who_comes_later(engine):
    with session_on(engine, unbatch_graph(50_000_000)) as session:
        assert unbatch(session, [1, 2, 3, 99], [[7, 0, 2], [8, 2, 3]], 8) == [3]
        assert unbatch(session, [], NO_INDEX, 7) == [1, 2]


@on_all
def test_a_timeout_followed_by_a_good_call(engine):
    with session_on(engine, unbatch_graph(20_000)) as session:
        with pytest.raises(errors.DeadlineExceededError, match="Batched data did not arrive within timeout window"):
            unbatch(session, [], NO_INDEX, 1)
        assert unbatch(session, [5], [[1, 0, 1]], 1) == [5]


@on_all
@pytest.mark.parametrize(
    ("index", "own_id", "message"),
    [
        ([[1, 0, 1]], [1, 2], "Input id should be scalar"),
        ([[1, 0, 1], [2, 1, 2]], 1, r"Expected 0th dimension size to be no greater than 1; Got: 2\."),
        ([[1, 0]], 1, r"Expected 1st dimension size to be 3 ; Got: 2\."),
        ([1], 1, r"Expected a matrix of shape \[batch_size, 3\]"),
        ([[1, 0, 2]], 1, "Sum of split sizes must not exceed dim0-size of input tensor"),
    ],
)
def test_a_malformed_index_or_id(engine, index, own_id, message):
    with session_on(engine, unbatch_graph(1000)) as session, pytest.raises(errors.InvalidArgumentError, match=message):
        unbatch(session, [5], index, own_id)


@pytest.mark.parametrize("engine", TARGETS)
def test_the_id_is_checked_before_the_index(engine):
    cube = np.zeros((3, 3, 1), np.int64)
    with session_on(engine, unbatch_graph(1000)) as session:
        with pytest.raises(errors.InvalidArgumentError, match="Input id should be scalar"):
            unbatch(session, cube, cube, cube)
        with pytest.raises(errors.InvalidArgumentError, match="before its start"):
            unbatch(session, [5], [[1, 1, 0]], 1)


@on_all
def test_the_gradient_of_one_task_drops_the_padding(engine):
    with session_on(engine, gradient_graph()) as session:
        assert gradient(session, [1, 2, 1, 1], [[7, 0, 2]], [10, 20], 7) == [10, 20]


@on_all
def test_gradients_join_in_the_order_of_the_index(engine):
    with session_on(engine, gradient_graph()) as session:
        holder = partial(gradient, session, [1, 2, 3], [[7, 0, 2], [8, 2, 3]], [30], 8)
        assert together(holder, partial(gradient, session, [], NO_INDEX, [10, 20], 7)) == [[10, 20, 30], []]


@on_all
@pytest.mark.parametrize(
    ("index", "own_id", "message"),
    [
        ([[1, 0, 1]], [1, 2], "Expected `id` to be scalar"),
        (NO_INDEX, 1, "batch_index is empty while the tensor isn't"),
        ([[1, 0]], 1, "batch_index should contain 3 elements"),
    ],
)
def test_malformed_gradient_operands(engine, index, own_id, message):
    with session_on(engine, gradient_graph()) as session, pytest.raises(errors.InvalidArgumentError, match=message):
        gradient(session, [5], index, [1], own_id)


@on_all
def test_a_gradient_id_is_used_once(engine):
    with session_on(engine, gradient_graph()) as session:
        assert gradient(session, [], NO_INDEX, [1], 4) == []
        with pytest.raises(errors.InvalidArgumentError, match="Two runs with the same batch key"):
            gradient(session, [], NO_INDEX, [1], 4)
