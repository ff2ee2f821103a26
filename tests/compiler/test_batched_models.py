"""`gk.Batching`: the queue, its errors and deadlines, and saved models."""

import asyncio
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.runtime.batching.requests import RequestQueue, RowLayout
from graphkiln.runtime.batching.scheduler import QueueOptions
from graphkiln.runtime.state.tickets import Ticket
from support.graph_builder import Graph, endless_loop

FOREVER = 600_000_000


def lookup():
    """`y` is `table[ids] * scale`."""
    g = Graph()
    ids, scale = g.placeholder("ids", [None, None], np.int32), g.placeholder("scale", [])
    g.op("Mul", g.op("GatherV2", g.const(np.arange(100)), ids, g.const(0, np.int32)), scale, name="y")
    return g.proto


def watched(model):
    """The shapes of the first argument of each run of the compiled code."""
    shapes, run = [], model._queue._run

    def spy(*arguments):
        shapes.append(arguments[0].shape)
        return run(*arguments)

    model._queue._run = spy
    return shapes


def gathered(model, requests, **options):
    async def send():
        return await asyncio.gather(*(model.run_async(r, **options) for r in requests), return_exceptions=True)

    return asyncio.run(send())


def test_threads_share_one_batch_and_get_their_own_rows():
    model = gk.compile(lookup(), batching=gk.Batching(10, FOREVER))
    shapes = watched(model)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda rows: model([[rows, 7]] * rows, 2), [1, 2, 3, 4]))
    assert shapes == [(10, 2)]
    assert [answer.tolist() for answer in answers] == [[[2 * rows, 14]] * rows for rows in (1, 2, 3, 4)]
    assert all(answer.base is None for answer in answers)


def test_other_inner_shapes_and_other_shared_inputs_go_in_other_batches():
    model = gk.compile(lookup(), batching=gk.Batching(2, FOREVER))
    shapes = watched(model)
    requests = [{"ids": [[tag] * width], "scale": scale} for tag in (1, 2) for width, scale in ((1, 1), (3, 1), (1, 5))]
    answers = gathered(model, requests)
    assert sorted(shapes) == [(2, 1), (2, 1), (2, 3)]
    assert [y.tolist() for (y,) in answers] == [(np.array(r["ids"]) * r["scale"]).tolist() for r in requests]


def test_bad_data_fails_only_its_own_request_with_its_own_message():
    model = gk.compile(lookup(), batching=gk.Batching(8, FOREVER))
    answers = gathered(model, [{"ids": [[tag]], "scale": 1} for tag in (0, 1, 200, 3, 4, 5, 300, 7)])
    assert "indices[0,0] = 200 is not in" in answers.pop(2).message
    assert "indices[0,0] = 300 is not in" in answers.pop(5).message
    assert [y.item() for (y,) in answers] == [0, 1, 3, 4, 5, 7]


@pytest.mark.parametrize("shape", [(5, 1), (0, 3), (2, 0)])
def test_a_request_that_is_large_or_empty_runs_by_itself(shape):
    model = gk.compile(lookup(), batching=gk.Batching(4, FOREVER))
    feeds = {"ids": np.ones(shape, np.int32), "scale": 3}
    for (y,) in (model.run(feeds), *gathered(model, [feeds])):
        np.testing.assert_array_equal(y, np.full(shape, 3, np.float32), strict=True)


def test_an_expired_or_cancelled_request_does_not_run():
    model = gk.compile(lookup(), batching=gk.Batching(4, FOREVER))
    shapes, feeds = watched(model), {"ids": [[1]], "scale": 1}
    with pytest.raises(gk.errors.DeadlineExceededError):
        model.run(feeds, timeout=0.01)

    async def send():
        with pytest.raises(gk.errors.DeadlineExceededError):
            await model.run_async(feeds, timeout=0.01)
        cancelled = asyncio.create_task(model.run_async(feeds))
        await asyncio.sleep(0)
        cancelled.cancel()
        return await model.run_async({"ids": [[9]], "scale": 1})

    assert asyncio.run(send())[0].tolist() == [[9]]
    assert shapes == [(1, 1)]


def test_a_run_that_waits_stops_once_it_is_cancelled():
    started, stopped = threading.Event(), threading.Event()

    def run(x):
        started.set()
        with pytest.raises(gk.errors.DeadlineExceededError):
            Ticket().results()
        stopped.set()
        return [x]

    async def send():
        task = asyncio.create_task(RequestQueue(run, None, QueueOptions(1, 0, 1), 1).call_async([np.ones(1)], None))
        await asyncio.to_thread(started.wait)
        task.cancel()

    asyncio.run(send())
    assert stopped.wait(60)


@pytest.mark.parametrize("layout", [None, RowLayout((True,), (0,))])
def test_a_full_queue_refuses_at_once_and_then_recovers(layout):
    started, release = threading.Event(), threading.Event()

    def run(x):
        started.set()
        release.wait()
        return [x]

    async def send():
        queue = RequestQueue(run, layout, QueueOptions(1, 0, max_enqueued_batches=2), threads=1)
        accepted = [asyncio.create_task(queue.call_async([np.array([0])], None))]
        await asyncio.to_thread(started.wait)
        accepted += [asyncio.create_task(queue.call_async([np.array([tag])], None)) for tag in (1, 2)]
        await asyncio.sleep(0)
        with pytest.raises(gk.errors.UnavailableError, match="is full"):
            await queue.call_async([np.array([3])], None)
        release.set()
        return [*await asyncio.gather(*accepted), await queue.call_async([np.array([4])], None)]

    assert [y.item() for (y,) in asyncio.run(send())] == [0, 1, 2, 4]


def test_a_sum_over_the_rows_is_named_and_runs_unbatched():
    g = Graph()
    x = g.placeholder("x", [None, 2])
    g.op("Sub", x, g.op("Sum", x, g.const(0, np.int32), name="total"), name="y")
    with pytest.warns(UserWarning, match=r"node 'total' \(Sum\) combines the rows"):
        model = gk.compile(g.proto, batching=gk.Batching(4, FOREVER))
    assert "'total'" in model.why_unbatched
    answers = gathered(model, [{"x": [[tag, 0], [0, 1]]} for tag in range(4)])
    assert [y.tolist() for (y,) in answers] == [[[0, -1], [-tag, 0]] for tag in range(4)]


def test_inputs_of_unknown_rank_are_proved_for_the_ranks_that_come():
    g = Graph()
    g.op("Mul", g.op("Cumsum", g.placeholder("x"), g.const(-1, np.int32), name="running"), g.placeholder("scale"))
    model = gk.compile(g.proto, batching=gk.Batching(2, FOREVER))
    shapes = watched(model)
    answers = gathered(model, [{"x": [[tag, 1]], "scale": 2} for tag in (1, 2)])
    assert (shapes, [y.tolist() for (y,) in answers]) == ([(2, 2)], [[[2, 4]], [[4, 6]]])
    assert model.why_unbatched is None
    with pytest.warns(UserWarning, match="'running'.* combines the rows"):
        assert model([5], 1).tolist() == [5]
    assert pickle.loads(pickle.dumps(model)).why_unbatched is None


def test_a_timeout_ends_the_wait_in_a_graphs_own_batch_op():
    g = Graph()
    g.batch_function(lambda f, x: f.op("Neg", x), [g.placeholder("x", [None])], batch_timeout_micros=FOREVER)
    with pytest.warns(UserWarning, match="does its own batching"):
        model = gk.compile(g.proto, batching=gk.Batching())
    with pytest.raises(gk.errors.DeadlineExceededError):
        model.run({"x": [1]}, timeout=0.01)


def test_any_model_has_an_async_call_with_a_timeout():
    model = gk.compile(endless_loop().proto)
    started = time.monotonic()
    done, endless = gathered(model, [{"x": 0}], timeout=60) + gathered(model, [{"x": 1}], timeout=0.05)
    assert done == [0] and isinstance(endless, gk.errors.DeadlineExceededError)
    assert time.monotonic() - started < 60  # `asyncio.run` waits for its threads, so the loop was stopped


def test_batching_survives_pickling_and_saving(tmp_path, monkeypatch):
    batching = gk.Batching(2, FOREVER, max_enqueued_batches=5)
    model = gk.compile(lookup(), batching=batching)
    model.save(tmp_path / "batched.kiln")
    gk.compile(lookup()).save(tmp_path / "plain.kiln")
    copies = [gk.load(tmp_path / "plain.kiln", batching=batching)]
    monkeypatch.setattr("graphkiln._batching.prove_rows", None)  # the proof is in the file
    copies += [pickle.loads(pickle.dumps(model)), gk.load(tmp_path / "batched.kiln")]
    for copy in copies:
        shapes = watched(copy)
        answers = gathered(copy, [{"ids": [[tag]], "scale": 2} for tag in (1, 2)])
        assert (copy.batching, shapes, [y.item() for (y,) in answers]) == (batching, [(2, 1)], [2, 4])
    assert gk.load(tmp_path / "plain.kiln").batching is None
    assert gk.load(tmp_path / "batched.kiln", batching=gk.Batching(7)).batching.max_batch_size == 7


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gk.Batching(0), "max_batch_size must be an integer of at least 1, got 0"),
        (lambda: gk.Batching(4, 0.5), "timeout_micros must be an integer"),
        (lambda: gk.Batching(4, 10**400), "timeout_micros must fit in 64 bits"),
        (lambda: gk.compile(lookup(), batching=True), "batching must be a graphkiln.Batching"),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(gk.errors.InvalidArgumentError, match=message):
        make()


def test_an_update_of_some_columns_keeps_the_rows_apart():
    g = Graph()
    bounds = [g.const(items, np.int32) for items in ([0, 1], [0, 3], [1, 1])]
    x, new = g.placeholder("x", [None, 4]), g.placeholder("new", [None, 2])
    g.op("TensorStridedSliceUpdate", x, *bounds, new, begin_mask=1, end_mask=1, name="y")
    assert gk.compile(g.proto, batching=gk.Batching(), target="reference").why_unbatched is None
