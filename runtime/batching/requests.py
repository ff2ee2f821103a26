"""Runs the calls of one compiled function on a few threads, joining those whose rows are known to be independent."""

from __future__ import annotations

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import CancelledError, DeadlineExceededError, ResourceExhaustedError
from graphkiln.runtime.batching.scheduler import Batch, Batcher, QueueOptions, Task
from graphkiln.runtime.deadlines import check_deadline, deadline_in, seconds_left

Observer: TypeAlias = Callable[[int | None, Sequence[float], float], None]
"""Is told of each batch: its rows (None for a request that could join none), its requests' waits, and its run time."""

_Outcome: TypeAlias = list[Any] | Exception
_EXPIRED = "the request did not finish within its timeout"
_MOST_RANK_COMBINATIONS = 16


@dataclass(frozen=True)
class RowLayout:
    """Where the rows are in a function whose rows are independent."""

    batched_inputs: tuple[bool, ...]
    """Whether an input has the rows on its first axis. Requests in one batch must agree on the others."""
    result_axes: tuple[int | None, ...]
    """The axis along which a result is dealt out, or None if every request gets all of it."""


class LayoutsByRank:
    """For a function with inputs of unknown rank: a layout for each combination of ranks, found when it first comes."""

    def __init__(self, prove: Callable[[Sequence[int]], RowLayout | str], report: Callable[[str], None]) -> None:
        """`report` is told why, each time that `prove` gives a reason rather than a layout."""
        self._prove, self.report = prove, report
        self._known: dict[tuple[int, ...], RowLayout | None] = {}
        self._proving = threading.Lock()

    def is_settled(self, ranks: tuple[int, ...]) -> bool:
        return ranks in self._known or len(self._known) >= _MOST_RANK_COMBINATIONS

    def find(self, ranks: tuple[int, ...]) -> RowLayout | None:
        if not self.is_settled(ranks):
            with self._proving:
                if not self.is_settled(ranks):
                    found = self._prove(ranks)
                    self._known[ranks] = None if isinstance(found, str) else found
                    if isinstance(found, str):
                        self.report(found)
        return self._known.get(ranks)


@dataclass(slots=True, eq=False)
class _Request(Task):
    """Its `captured` are all the arguments, and its `tensors` those with rows, if it can join a batch."""

    layout: RowLayout | None = None
    arrived: float = 0
    ends: float = math.inf
    future: asyncio.Future[list[Any]] | None = None

    def is_wanted(self, now: float) -> bool:
        return now < self.ends and not (self.future is not None and self.future.done())


class RequestQueue:
    """`run` takes arguments that have been checked already. Without a `layout`, every request runs by itself."""

    def __init__(
        self,
        run: Callable[..., list[Any]],
        layout: RowLayout | LayoutsByRank | None,
        options: QueueOptions,
        threads: int,
        observe: Observer | None = None,
    ) -> None:
        self._run, self._layout, self._options, self._observe = run, layout, options, observe
        self._batcher = Batcher(threads)

    def call(self, *arguments: Any) -> list[Any]:
        """Waits no longer than this thread's deadline. A request that can join no batch runs on this thread."""
        request = self._request(arguments, seconds_left())
        if not request.tensors:
            return self._run(*arguments)
        self._batcher.submit("", self._options, request)
        try:
            return list(request.ticket.results())
        finally:
            request.ends = 0  # if the wait was interrupted, nobody wants the answer

    async def call_async(self, arguments: Sequence[Any], timeout: float | None) -> list[Any]:
        """A request that is cancelled does not start, and a run stops once all of its requests are."""
        loop = asyncio.get_running_loop()
        if isinstance(layouts := self._layout, LayoutsByRank) and not layouts.is_settled(ranks := _ranks(arguments)):
            started = time.monotonic()
            await call_on_thread(lambda: [layouts.find(ranks)], timeout)
            timeout = timeout and timeout - (time.monotonic() - started)
        request = self._request(arguments, timeout)
        future: asyncio.Future[list[Any]] = loop.create_future()
        request.future = future
        submit = self._batcher.submit if request.tensors else self._batcher.submit_apart
        submit("", self._options, request)
        timer = None if timeout is None or math.isinf(timeout) else loop.call_later(timeout, _expire, future)
        try:
            return await future
        finally:
            if timer is not None:
                timer.cancel()

    def _request(self, arguments: Sequence[Any], timeout: float | None) -> _Request:
        if timeout is not None and timeout <= 0:
            raise DeadlineExceededError(_EXPIRED)
        now = time.monotonic()
        request = _Request(
            (), arguments, self._process, arrived=now, ends=math.inf if timeout is None else now + timeout
        )
        layout = self._layout.find(_ranks(arguments)) if isinstance(self._layout, LayoutsByRank) else self._layout
        # The proof assumed that no extent is zero.
        if layout is not None and all(type(x) is np.ndarray and x.size for x in arguments):
            pairs = list(zip(arguments, layout.batched_inputs))
            tensors = [x for x, is_batched in pairs if is_batched]
            rows = len(tensors[0])
            if rows <= self._options.max_batch_size and all(len(x) == rows for x in tensors):
                request.tensors, request.layout = tensors, layout
                request.group = layout, *[_content(x) for x, is_batched in pairs if not is_batched]
        return request

    def _process(self, batch: Batch) -> None:
        requests = [task for task in batch.tasks if isinstance(task, _Request)]
        started = time.monotonic()
        wanted = [request for request in requests if request.is_wanted(started)]
        outcomes: dict[_Request, _Outcome] = {}
        try:
            self._run_isolating(wanted, outcomes)
            if self._observe is not None and wanted:
                rows = sum(request.size for request in wanted) if wanted[0].tensors else None
                self._observe(rows, [started - request.arrived for request in wanted], time.monotonic() - started)
        finally:
            _deliver(requests, outcomes)

    def _run_isolating(self, requests: Sequence[_Request], outcomes: dict[_Request, _Outcome]) -> None:
        """A batch that fails is run again in halves, until each error is that of one request alone.

        That is safe because only functions without effects are batched.
        """
        now = time.monotonic()
        requests = [request for request in requests if request.is_wanted(now)]
        if not requests:
            return

        def is_abandoned() -> bool:
            return not any(request.is_wanted(now) for request in requests)

        try:
            with deadline_in(max(max(request.ends for request in requests) - now, 0), is_abandoned):
                outcomes.update(zip(requests, self._run_together(requests)))
            return
        except MemoryError:
            failure: Exception = ResourceExhaustedError("out of memory")
        except Exception as error:
            failure = error
        if len(requests) == 1:
            outcomes[requests[0]] = failure
        else:
            self._run_isolating(requests[: len(requests) // 2], outcomes)
            self._run_isolating(requests[len(requests) // 2 :], outcomes)

    def _run_together(self, requests: Sequence[_Request]) -> list[list[Any]]:
        layout = requests[0].layout
        if layout is None or len(requests) == 1:
            return [self._run(*request.captured) for request in requests]
        columns = zip(zip(*(request.captured for request in requests)), layout.batched_inputs)
        results = self._run(*[np.concatenate(parts) if is_batched else parts[0] for parts, is_batched in columns])
        sizes = [request.size for request in requests]
        dealt = [_deal(result, axis, sizes) for result, axis in zip(results, layout.result_axes)]
        return [[parts[position] for parts in dealt] for position in range(len(requests))]


async def call_on_thread(run: Callable[[], list[Any]], timeout: float | None) -> list[Any]:
    """In the event loop's own pool. The time spent waiting for a thread counts."""
    ends = time.monotonic() + checked_timeout(timeout)
    caller_gone = threading.Event()

    def run_in_time() -> list[Any]:
        with deadline_in(max(ends - time.monotonic(), 0), caller_gone.is_set):
            check_deadline()
            return run()

    try:
        async with asyncio.timeout(None if math.isinf(ends) else timeout):
            return await asyncio.to_thread(run_in_time)
    except TimeoutError:
        raise DeadlineExceededError(_EXPIRED) from None
    finally:
        caller_gone.set()


def checked_timeout(timeout: float | None) -> float:
    with deadline_in(timeout):  # which refuses anything but seconds
        return math.inf if timeout is None else timeout


def _ranks(arguments: Sequence[Any]) -> tuple[int, ...]:
    return tuple([len(x.shape) for x in arguments])


def _content(x: Array) -> Hashable:
    return x.shape, tuple(x.flat) if x.dtype == object else x.tobytes()


def _deal(result: Array, axis: int | None, sizes: Sequence[int]) -> list[Array]:
    """Copies, since a view would give its holder the other requests' rows."""
    if axis is None:
        return [result.copy() for _ in sizes]
    each, before = result.shape[axis] // sum(sizes), (slice(None),) * axis
    parts, end = [], 0
    for size in sizes:
        start, end = end, end + size * each
        parts.append(result[(*before, slice(start, end))].copy())
    return parts


def _deliver(requests: Sequence[_Request], outcomes: dict[_Request, _Outcome]) -> None:
    """Each event loop is woken once for the whole batch."""
    by_loop: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[list[Any]], _Outcome]]] = {}
    now = time.monotonic()
    for request in requests:
        if (outcome := outcomes.get(request)) is None:
            outcome = (
                DeadlineExceededError(_EXPIRED) if now >= request.ends else CancelledError("the batch was stopped")
            )
        if request.future is None:
            request.ticket.settle(outcome)
        else:
            by_loop.setdefault(request.future.get_loop(), []).append((request.future, outcome))
    for loop, answers in by_loop.items():
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_settle, answers)


def _settle(answers: Sequence[tuple[asyncio.Future[list[Any]], _Outcome]]) -> None:
    for future, outcome in answers:
        if future.done():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


def _expire(future: asyncio.Future[list[Any]]) -> None:
    _settle([(future, DeadlineExceededError(_EXPIRED))])
