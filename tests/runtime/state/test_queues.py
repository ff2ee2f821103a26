"""Queues, alone and between threads. Most scenarios also run on TensorFlow, which shows that they expect the right."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphkiln as gk
from support.engines import ENGINES, TARGETS, session_on, together
from support.graph_builder import Graph, element, shape_attr

I32 = element(np.int32)


class QueueGraph(Graph):
    def __init__(self, kind="FIFOQueue", version="V2", shape=(), **attrs):
        super().__init__()
        types = {"component_types": (I32,)}
        handle = self.op(kind + version, shapes=() if shape is None else (shape_attr(shape),), **types, **attrs)
        self.x, self.n = self.placeholder("x", None, np.int32), self.placeholder("n", [], np.int32)
        # The dequeues come first, so that a run of both would hang if it took them in order.
        self.one = self.op("QueueDequeue" + version, handle, name="one", **types)
        self.many = self.op("QueueDequeueMany" + version, handle, self.n, **types)
        self.up_to = self.op("QueueDequeueUpTo" + version, handle, self.n, **types)
        self.put = self.op("QueueEnqueue" + version, handle, [self.x])
        self.put_many = self.op("QueueEnqueueMany" + version, handle, [self.x])
        self.size, self.is_closed = (self.op(op + version, handle) for op in ("QueueSize", "QueueIsClosed"))
        self.close = self.op("QueueClose" + version, handle)
        self.cancel = self.op("QueueClose" + version, handle, cancel_pending_enqueues=True)


def wait_for_size(session, g, size):
    deadline = time.monotonic() + 30
    while session.run(g.size) != size:
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("version", ["", "V2"])
def test_a_closed_queue_gives_what_is_left(engine, version):
    g = QueueGraph(version=version)
    with session_on(engine, g) as session:
        session.run(g.put_many, {g.x: [1, 2, 3, 4]})
        assert session.run(g.one) == 1
        assert session.run(g.many, {g.n: 0}).shape == (0,)
        session.run(g.close)
        assert session.run(g.is_closed)
        with pytest.raises(gk.errors.CancelledError, match="is closed"):
            session.run(g.put, {g.x: 5})
        with pytest.raises(gk.errors.CancelledError, match="already closed"):
            session.run(g.close)
        with pytest.raises(gk.errors.OutOfRangeError, match=r"insufficient elements \(requested 4, current size 3\)"):
            session.run(g.many, {g.n: 4})
        assert session.run(g.up_to, {g.n: 4}).tolist() == [2, 3, 4]
        with pytest.raises(gk.errors.OutOfRangeError):
            session.run(g.up_to, {g.n: 4})


@pytest.mark.parametrize("engine", ENGINES)
def test_shapes_are_checked_and_padded(engine):
    g = QueueGraph("PaddingFIFOQueue", shape=[None, 1])
    with session_on(engine, g) as session:
        for rows in ([[1]], [[2], [3]]):
            session.run(g.put, {g.x: rows})
        with pytest.raises(gk.errors.InvalidArgumentError, match="Shape mismatch in tuple component 0"):
            session.run(g.put, {g.x: [[1, 2]]})
        with pytest.raises(gk.errors.InvalidArgumentError, match="-1 < 0"):
            session.run(g.many, {g.n: -1})
        assert session.run(g.many, {g.n: 2}).tolist() == [[[1], [0]], [[2], [3]]]
        assert session.run(g.many, {g.n: 0}).shape == (0, 0, 1)


@pytest.mark.parametrize("engine", ENGINES)
def test_one_run_both_fills_and_drains_a_small_queue(engine):
    g = QueueGraph(capacity=2)
    with session_on(engine, g) as session:
        (results,) = together(lambda: session.run([g.many, g.put_many], {g.n: 9, g.x: range(9)}))
        assert results[0].tolist() == list(range(9))


@pytest.mark.parametrize("engine", ENGINES)
def test_threads_lose_and_repeat_nothing(engine):
    g = QueueGraph("RandomShuffleQueue", capacity=5)
    with session_on(engine, g) as session:
        puts = [lambda k=k: [session.run(g.put, {g.x: k + i}) for i in range(60)] for k in (0, 60, 120)]
        gets = [lambda n=n: [x for _ in range(90 // n) for x in session.run(g.many, {g.n: n})] for n in (2, 9)]
        *_, first, second = together(*puts, *gets)
        assert sorted(first + second) == list(range(180))


@pytest.mark.parametrize("engine", ENGINES)
def test_closing_wakes_every_waiter(engine):
    g = QueueGraph(capacity=2)
    with ThreadPoolExecutor(3) as pool, session_on(engine, g) as session:
        writers = [pool.submit(session.run, g.put_many, {g.x: [1, 2, 3]}) for _ in range(3)]
        wait_for_size(session, g, 2)
        session.run(g.cancel)
        assert [type(writer.exception(30)) for writer in writers] == [gk.errors.CancelledError] * 3
        assert session.run(g.up_to, {g.n: 5}).tolist() == [1, 2]
    with ThreadPoolExecutor(3) as pool, session_on(engine, g) as session:
        session.run(g.put, {g.x: 1})
        readers = [pool.submit(session.run, g.many, {g.n: 2}) for _ in range(3)]
        wait_for_size(session, g, 0)
        session.run(g.close)
        assert [type(reader.exception(30)) for reader in readers] == [gk.errors.OutOfRangeError] * 3
        assert session.run(g.one) == 1


@pytest.mark.parametrize("target", TARGETS)
def test_closing_the_session_wakes_a_reader(target):
    g = QueueGraph()
    with ThreadPoolExecutor(1) as pool:
        with session_on(target, g) as session:
            session.run(g.put, {g.x: 1})
            reader = pool.submit(session.run, g.many, {g.n: 2})
            wait_for_size(session, g, 0)
        assert isinstance(reader.exception(30), gk.errors.CancelledError)


def test_a_first_version_reader_takes_names_from_a_first_version_queue():
    g = Graph()
    g.proto.versions.producer = 25
    names, reader = g.op("FIFOQueue", component_types=(element(object),)), g.op("IdentityReader")
    put = g.op("QueueEnqueue", names, [g.const(b"a", object)])
    read, produced = g.op("ReaderRead", reader, names)[1], g.op("ReaderNumRecordsProduced", reader)
    with gk.Session(g.proto) as session:
        assert [session.run(step) for step in (produced, put, read, produced)] == [0, None, b"a", 1]


@pytest.mark.parametrize("target", TARGETS)
def test_a_dequeue_that_is_given_up_takes_nothing(target):
    g = QueueGraph()
    with gk.Session(g.proto, target=target, timeout=0.02) as session:
        session.run(g.put_many, {g.x: [1, 2]}, timeout=30)
        with pytest.raises(gk.errors.DeadlineExceededError, match="QueueDequeueManyV2"):
            session.run(g.many, {g.n: 3})
        with pytest.raises(gk.errors.InvalidArgumentError, match="Shape mismatch"):
            session.run([g.many, g.put], {g.n: 3, g.x: [1, 2]}, timeout=30)
        assert session.run(g.size, timeout=30) == 2

        def interrupt():
            while session.run(g.size, timeout=30):
                time.sleep(0.002)
            signal.raise_signal(signal.SIGINT)

        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            session.run(g.many, {g.n: 3}, timeout=30)
        signal.signal(signal.SIGINT, previous)
        assert session.run(g.many, {g.n: 2}, timeout=30).tolist() == [1, 2]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_loop_drains_a_priority_queue(engine):
    g, types = Graph(), (element(np.int64), I32)
    queue = g.op("PriorityQueueV2", component_types=(I32,), shapes=(shape_attr([]),))
    fill = g.op("QueueEnqueueManyV2", queue, [g.const([5, -1, 3], np.int64), g.const([1, 2, 3], np.int32)])

    def step(f, handle, total):
        _, digit = f.op("QueueDequeueV2", handle, component_types=types)
        return [handle, f.op("AddV2", f.op("Mul", total, f.const(10, np.int32)), digit)]

    cond = g.function("cond", [queue.dtype, I32], lambda f, handle, _: f.op("QueueSizeV2", handle))
    _, total = g.op(
        "While", [queue, g.const(0, np.int32)], cond=cond, body=g.function("body", [queue.dtype, I32], step)
    )
    with session_on(engine, g) as session:
        session.run(fill)
        assert session.run(total) == 231


def test_a_count_may_be_a_vector_of_one_element():
    g = Graph()
    numbers = g.const([2, 4, 8])
    queue = g.op("FIFOQueueV2", component_types=(numbers.dtype,), shapes=(shape_attr(()),))
    filled, count = g.op("QueueEnqueueManyV2", queue, [numbers]), g.placeholder("n", None, np.int32)
    taken = g.op("QueueDequeueManyV2", queue, count, component_types=(numbers.dtype,), after=[filled])
    assert gk.compile(g.proto, ["n"], [taken.name], target="reference")([2]).tolist() == [2, 4]
