"""One signature of a loaded version: what it takes and gives, and the queue in front of its code."""

from __future__ import annotations

import asyncio
import functools
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

from graphkiln._formats.schema import Proto
from graphkiln._serving.server.runners import Runner, Shapes
from graphkiln._spec import TensorSpec, spec_of
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import DeadlineExceededError, OpError
from graphkiln.ir.types import fits
from graphkiln.runtime.deadlines import deadline_in
from graphkiln.runtime.feeds import as_feed

log = logging.getLogger(__package__)

Recompile: TypeAlias = Callable[[Shapes], Runner]
"""Gives the same function for other shapes of its inputs."""

_MOST_VARIANTS = 4
_COMPILER = ThreadPoolExecutor(1, "graphkiln-variant")


class Signature:
    def __init__(self, name: str, proto: Proto, runner: Runner, recompile: Recompile | None) -> None:
        self.name, self.proto = name, proto
        self.inputs = {port.name: port.type.dtype for port in runner.inputs}
        self.specs: list[TensorSpec] = [spec_of(port.type, port.name) for port in runner.inputs]
        self.outputs = {port.name: port.type.dtype for port in runner.outputs}
        self.observe: Callable[[str, float, int | None], None] | None = None
        """Is told each run's method, seconds and examples. Until it is set, calls warm up, and wait for no batch."""
        self._runner, self._recompile = runner, recompile
        self._variants: dict[tuple[int, ...], Future[Runner | None]] = {}
        self._lock = threading.Lock()

    async def run(
        self, feeds: Mapping[str, Array], timeout: float | None, outputs: Sequence[str] = (), api: str = "Predict"
    ) -> dict[str, Array]:
        """`feeds` has every input. No `outputs` means all."""
        try:
            runner, arguments = self._runner, _arguments(self._runner, feeds)
        except OpError:
            loop = asyncio.get_running_loop()
            started = loop.time()
            variant = await self._variant_for(feeds, timeout)
            if variant is None:
                raise
            runner, arguments = variant, _arguments(variant, feeds)
            timeout = timeout and timeout - (loop.time() - started)
        names = list(self.outputs)
        if runner.selects:
            names = [name for name in names if not outputs or name in outputs]
            arguments.insert(0, names)
        if self.observe is None:
            with deadline_in(timeout):
                results = dict(zip(names, runner.run(*arguments)))
        else:
            queued = time.monotonic()
            results = dict(zip(names, await runner.queue.call_async(arguments, timeout)))
            self.observe(api, time.monotonic() - queued, None if api == "Predict" else len(feeds["inputs"]))
        return {name: results[name] for name in outputs} if outputs else results

    async def _variant_for(self, feeds: Mapping[str, Array], timeout: float | None) -> Runner | None:
        """TensorFlow Serving does not check declared shapes, and its clients rely on that in two ways.

        They send any number of rows to an input that declares a number, and they leave out trailing axes of extent 1.
        """
        shapes: dict[str, list[int | None]] = {}
        for port in self._runner.inputs:
            declared, found = port.type.shape, feeds[port.name].shape
            if not declared:
                if declared is not None and found:
                    return None
                continue
            inner, left_out = declared[1 : len(found)], declared[len(found) :]
            if not found or not fits(found[1:], inner) or any(extent != 1 for extent in left_out):
                return None
            shapes[port.name] = [None, *(extent if isinstance(extent, int) else None for extent in inner)]
        key = tuple(map(len, shapes.values()))
        with self._lock:
            if key not in self._variants:
                if self._recompile is None or len(self._variants) >= _MOST_VARIANTS:
                    return None
                self._variants[key] = _COMPILER.submit(_compiled, functools.partial(self._recompile, shapes))
            variant = self._variants[key]
        if variant.done():
            return variant.result()
        try:  # shielded, since other requests wait for the same compilation
            return await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(variant)), timeout)
        except TimeoutError:
            raise DeadlineExceededError("the model was still being compiled for the request's shape") from None


def _arguments(runner: Runner, feeds: Mapping[str, Array]) -> list[Any]:
    return [as_feed(feeds[port.name], port.type, port.name) for port in runner.inputs]


def _compiled(recompile: Callable[[], Runner]) -> Runner | None:
    try:
        return recompile()
    except OpError as error:
        log.info("the model does not take a shape that a request had: %s", error)
        return None
