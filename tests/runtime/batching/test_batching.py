"""The batch ops. Each scenario also runs on TensorFlow, under the `oracle` marker."""

import threading
from functools import partial

import numpy as np
import pytest

from graphkiln import errors
from support.engines import ENGINES, session_on, together
from support.graph_builder import Graph

pytestmark = pytest.mark.parametrize("engine", ENGINES)

NEVER = 50_000_000
"""A timeout, in microseconds, for a batch that the test fills."""


def run_together(session, fetches, x, requests):
    return together(*(partial(session.run, fetches, {x: request}) for request in requests))


def plus_one(g, x):
    return g.op("AddV2", x, g.const(1))


def recording(g, x, seen):
    """`x`, by way of a callback that notes each batch."""
    return g.py_func(lambda rows: seen.append(rows.tolist()) or rows, [x], [x.dtype])


def test_one_caller_gets_the_batch_and_the_other_empty_tensors(engine):
    g = Graph()
    x = g.placeholder("x", [1], np.int32)
    fetches = g.batch([x], max_batch_size=2, batch_timeout_micros=NEVER)
    with session_on(engine, g) as session:
        results = run_together(session, fetches, x, [[1], [2]])
    (rows, index, own_id), (no_rows, no_index, other_id) = sorted(results, key=lambda result: -len(result[0]))
    assert sorted(rows) == [1, 2]
    assert rows[-1] == (1 if len(results[0][0]) else 2)
    assert index.tolist() == [[other_id, 0, 1], [own_id, 1, 2]]
    assert (no_rows.shape, no_rows.dtype, no_index.shape) == ((0,), np.int32, (0, 3))


def test_padding_repeats_the_first_row_and_is_not_in_the_index(engine):
    g = Graph()
    x = g.placeholder("x", [None, 2])
    fetches = g.batch([x], allowed_batch_sizes=(5, 10))
    with session_on(engine, g) as session:
        rows, index, _ = session.run(fetches, {x: [[1, 2], [3, 4], [5, 6]]})
    assert rows.tolist() == [[1, 2], [3, 4], [5, 6], [1, 2], [1, 2]]
    assert index[:, 1:].tolist() == [[0, 3]]


def test_several_tensors_keep_their_rows_together(engine):
    g = Graph()
    x, words = g.placeholder("x", [1]), g.placeholder("words", [1], object)
    fetches = g.batch([x, words], max_batch_size=2, batch_timeout_micros=NEVER)[:2]
    with session_on(engine, g) as session:
        results = together(*(partial(session.run, fetches, {x: [n], words: [w]}) for n, w in ((1, "a"), (2, "b"))))
    empty, full = sorted(results, key=lambda result: len(result[0]))
    assert dict(zip(*full)) == {1: b"a", 2: b"b"}
    assert [part.shape for part in empty] == [(0,), (0,)]


@pytest.mark.parametrize("shape", [[None], None])
def test_batch_callback_unbatch(engine, shape):
    g, seen = Graph(), []
    x = g.placeholder("x", shape)
    rows, index, own_id = g.batch([x], max_batch_size=3, batch_timeout_micros=NEVER)
    y = g.op("Unbatch", plus_one(g, recording(g, rows, seen)), index, own_id, timeout_micros=NEVER)
    with session_on(engine, g) as session:
        results = run_together(session, y, x, [[10], [20, 30]])
    assert [result.tolist() for result in results] == [[11], [21, 31]]
    assert sorted(map(sorted, seen)) == [[], [10, 20, 30]]


def test_a_function_runs_once_for_all_callers(engine):
    g, seen = Graph(), []
    x = g.placeholder("x", [None])
    options = {"max_batch_size": 4, "batch_timeout_micros": NEVER}
    y = g.batch_function(lambda f, rows: plus_one(f, recording(f, rows, seen)), [x], **options)
    with session_on(engine, g) as session:
        results = run_together(session, y, x, [[1], [2, 3], [4]])
    assert [result.tolist() for result in results] == [[2], [3, 4], [5]]
    assert [sorted(batch) for batch in seen] == [[1, 2, 3, 4]]


def test_captured_inputs_and_variables(engine):
    g = Graph()
    x, offset = g.placeholder("x", [None, 2]), g.placeholder("offset", [])
    weights, bias = g.resource_variable("w", [[1, 0], [0, 2]]), g.ref_variable("b", [100, 200])

    def body(f, rows, offset, weights, bias):
        return f.op("AddV2", f.op("AddV2", f.op("MatMul", rows, f.read(weights)), offset), bias)

    y = g.batch_function(body, [x], [offset, weights, bias], max_batch_size=2, batch_timeout_micros=NEVER)
    double = g.op("AssignAddVariableOp", weights, g.read(weights))
    calls = [partial(lambda row: session.run(y, {x: [row], offset: 10}).tolist(), row) for row in ([1, 2], [3, 4])]
    with session_on(engine, g) as session:
        session.run(["w/init", "b/init"])
        assert together(*calls) == [[[111, 214]], [[113, 218]]]
        session.run(double)
        assert together(*calls) == [[[112, 218]], [[116, 226]]]


def test_a_reshape_in_the_body(engine):
    g = Graph()
    x = g.placeholder("x", [None, 1])
    options = {"max_batch_size": 2, "batch_timeout_micros": NEVER}
    y = g.batch_function(lambda f, rows: plus_one(f, f.op("Reshape", rows, f.const([-1], np.int32))), [x], **options)
    with session_on(engine, g) as session:
        assert [result.tolist() for result in run_together(session, y, x, [[[1]], [[2]]])] == [[2], [3]]


def test_a_large_request_is_split_and_rejoined(engine):
    g, seen = Graph(), []
    x = g.placeholder("x", [None])
    options = {"allowed_batch_sizes": (2, 4), "enable_large_batch_splitting": True, "batch_timeout_micros": 1000}
    y = g.batch_function(lambda f, rows: plus_one(f, recording(f, rows, seen)), [x], **options)
    with session_on(engine, g) as session:
        assert session.run(y, {x: range(9)}).tolist() == list(range(1, 10))
        assert seen == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 8]]
        requests = [[1], [2, 3, 4, 5, 6], [7, 8, 9]]
        assert [(result - 1).tolist() for result in run_together(session, y, x, requests)] == requests


@pytest.mark.parametrize("nested", [False, True])
def test_ten_calls_in_one_graph_join_one_batch(engine, nested):
    g, seen = Graph(), []

    def call(graph, x):
        options = {"batch_timeout_micros": NEVER, "shared_name": "all"}
        return plus_one(graph, graph.batch_function(lambda f, rows: recording(f, rows, seen), [x], **options))

    xs = [g.placeholder(f"x{i}", [1]) for i in range(10)]
    if nested:
        wrapper = g.function("wrapper", [np.float32], call)
        ys = [g.op("StatefulPartitionedCall", [x], f=wrapper, Tout=(x.dtype,)) for x in xs]
    else:
        ys = [call(g, x) for x in xs]
    with session_on(engine, g) as session:
        assert np.concatenate(session.run(ys, {x: [i] for i, x in enumerate(xs)})).tolist() == list(range(1, 11))
    assert [sorted(batch) for batch in seen] == [list(range(10))]


def test_two_batch_unbatch_chains_in_one_run(engine):
    g = Graph()
    xs, ys = [g.placeholder("a", [1]), g.placeholder("b", [1])], []
    for x in xs:
        rows, index, own_id = g.batch([x], max_batch_size=2, batch_timeout_micros=NEVER, shared_name="in")
        ys.append(g.op("Unbatch", plus_one(g, rows), index, own_id, timeout_micros=NEVER, shared_name="out"))
    with session_on(engine, g) as session:
        assert [y.tolist() for y in session.run(ys, {xs[0]: [1], xs[1]: [5]})] == [[2], [6]]


def test_containers_keep_queues_apart(engine):
    g, seen = Graph(), []
    x = g.placeholder("x", [1])
    options = {"shared_name": "same", "batch_timeout_micros": 50_000}
    ys = [g.batch_function(lambda f, rows: recording(f, rows, seen), [x], container=c, **options) for c in "ab"]
    with session_on(engine, g) as session:
        session.run(ys, {x: [7]})
    assert seen == [[7], [7]]


def test_no_rows_skip_the_function(engine):
    g, seen = Graph(), []
    x = g.placeholder("x", [None, 3])
    y = g.batch_function(lambda f, rows: recording(f, rows, seen), [x])
    with session_on(engine, g) as session:
        assert session.run(y, {x: np.zeros((0, 3))}).shape == (0,)
    assert seen == []


def test_an_error_in_the_function_reaches_every_caller(engine):
    def fail(rows):
        raise ValueError("no good")

    g = Graph()
    x = g.placeholder("x", [1])
    options = {"max_batch_size": 2, "batch_timeout_micros": NEVER}
    y = g.batch_function(lambda f, rows: f.py_func(fail, [rows], [np.float32]), [x], **options)
    with session_on(engine, g) as session:
        results = run_together(session, y, x, [[1], [2]])
    assert [(type(e), "no good" in e.message) for e in results] == [(errors.InvalidArgumentError, True)] * 2


def test_a_full_queue_is_unavailable_at_once(engine):
    started, release = threading.Event(), threading.Event()

    def hold(rows):
        started.set()
        assert release.wait(30)
        return rows

    def late(value):
        assert started.wait(30)
        try:
            return session.run(y, {x: [value]})
        finally:
            release.set()  # only the refused call can get here first

    g = Graph()
    x = g.placeholder("x", [1])
    options = {"max_batch_size": 1, "max_enqueued_batches": 1}
    y = g.batch_function(lambda f, rows: f.py_func(hold, [rows], [np.float32]), [x], **options)
    with session_on(engine, g) as session:
        first, *others = together(partial(session.run, y, {x: [1]}), partial(late, 2), partial(late, 2))
    (refused,) = [result for result in others if isinstance(result, errors.UnavailableError)]
    assert "The batch scheduling queue to which this task was submitted is full" in refused.message
    assert [result.tolist() for result in (first, *others) if result is not refused] == [[1], [2]]


@pytest.mark.parametrize(
    ("options", "request_", "message"),
    [
        ({"allowed_batch_sizes": (4, 2, 10)}, [1], "allowed_batch_sizes entries must be monotonically increasing"),
        ({"allowed_batch_sizes": (2, 4)}, [1], "must equal max_batch_size when enable_large_batch_splitting is False"),
        (
            {"allowed_batch_sizes": (2, 16), "enable_large_batch_splitting": True},
            [1],
            "input_batch_size_limit must be greater than or equal to max_execution_batch_size",
        ),
        ({"batch_timeout_micros": -1}, [1], "batch_timeout_micros must be non-negative; was -1"),
        ({}, range(11), "Task size 11 is larger than maximum input batch size 10"),
        ({}, 1, "Batching input tensors must have at least one dimension"),
    ],
)
def test_bad_options_and_requests(engine, options, request_, message):
    g = Graph()
    x = g.placeholder("x")
    y = g.batch_function(plus_one, [x], **options)
    with session_on(engine, g) as session, pytest.raises(errors.InvalidArgumentError, match=message):
        session.run(y, {x: request_})


def test_unequal_first_dimensions(engine):
    g = Graph()
    a, b = g.placeholder("a", [None]), g.placeholder("b", [None])
    fetches = g.batch([a, b])
    with session_on(engine, g) as session:
        with pytest.raises(errors.InvalidArgumentError, match="must have equal 0th-dimension size"):
            session.run(fetches, {a: [1], b: [1, 2]})
        assert session.run(fetches, {a: [1], b: [2]})[1].tolist() == [2]


def test_a_wrong_argument_count(engine):
    g = Graph()
    x = g.placeholder("x", [1])
    body = g.function("two", [np.float32] * 2, lambda f, a, b: f.op("AddV2", a, b))
    options = {"num_batch_threads": 1, "max_batch_size": 1, "batch_timeout_micros": 0}
    y = g.op("BatchFunction", [x], [], f=body, Tout=(x.dtype,), **options)
    with session_on(engine, g) as session, pytest.raises(errors.InvalidArgumentError, match=r"takes 2 arg.* but 1 arg"):
        session.run(y, {x: [1]})


def test_a_function_must_keep_the_rows(engine):
    g = Graph()
    x = g.placeholder("x", [None])
    total = g.batch_function(lambda f, rows: f.op("Sum", rows, f.const(0, np.int32)), [x])
    doubled = g.batch_function(lambda f, rows: f.op("ConcatV2", [rows, rows], f.const(0, np.int32)), [x])
    with session_on(engine, g) as session:
        for y, message in ((total, "has 0 dimensions"), (doubled, "0th dimension does not equal the sum")):
            with pytest.raises(errors.FailedPreconditionError, match=message):
                session.run(y, {x: [1, 2]})


def test_device_index_and_placement(engine):
    g = Graph()
    found, absent = (g.op("DeviceIndex", device_names=names) for names in (("GPU", "CPU"), ("GPU", "TPU")))
    placed = g.op("Neg", g.const(1), device="/device:GPU:0")
    with session_on(engine, g) as session:
        assert session.run([found, absent, placed]) == [1, 2, -1]
    refused = pytest.raises(errors.InvalidArgumentError, match="Cannot assign a device for operation")
    with session_on(engine, g, soft_placement=False) as session, refused:
        session.run(placed)


@pytest.mark.parametrize(
    ("policy", "requests", "sizes"),
    [
        ("BATCH_DOWN", [[1]] * 3, [2, 2]),
        ("BATCH_DOWN", [[1] * 3], [4]),
        ("MINIMIZE_TPU_COST_PER_REQUEST", [[1] * 3], [4]),
    ],
)
def test_padding_policies(engine, policy, requests, sizes):
    g, seen = Graph(), []
    x = g.placeholder("x", [None])
    options = {"max_batch_size": 4, "allowed_batch_sizes": (2, 4), "batch_padding_policy": policy}
    timeout = 300_000 if len(requests) > 1 else 0
    y = g.batch_function(lambda f, rows: recording(f, rows, seen), [x], batch_timeout_micros=timeout, **options)
    with session_on(engine, g) as session:
        assert [result.tolist() for result in run_together(session, y, x, requests)] == requests
    assert list(map(len, seen)) == sizes


def test_every_request_has_the_critical_priority(engine):
    g = Graph()
    x = g.placeholder("x", [None])
    low = {"low_priority_max_batch_size": 4, "low_priority_max_enqueued_batches": 1}
    aware = {"batch_timeout_micros": NEVER, "enable_priority_aware_batch_scheduler": True}
    plain = g.batch_function(plus_one, [x], low_priority_batch_timeout_micros=NEVER, **low)
    timed, bad = (
        g.batch_function(plus_one, [x], per_criticality_batch_timeout_micros=timeouts, **aware)
        for timeouts in ((NEVER, 0, NEVER, NEVER), (0,))
    )
    with session_on(engine, g) as session:
        assert np.array(together(partial(session.run, [plain, timed], {x: [1]}))).tolist() == [[[2], [2]]]
        with pytest.raises(errors.InvalidArgumentError, match="must be either empty or of size 4"):
            session.run(bad, {x: [1]})
