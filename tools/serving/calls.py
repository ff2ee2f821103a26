"""What every request goes through, over either protocol."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from graphkiln.ir.errors import CancelledError, InternalError, OpError, ResourceExhaustedError
from graphkiln.tools.serving.metrics import Metrics
from graphkiln.tools.serving.registry import Registry

log = logging.getLogger(__package__)

T = TypeVar("T")

_LARGE_BYTES = 1 << 18


@dataclass(slots=True)
class Call:
    """Filled in as the request is understood."""

    entrypoint: str
    api: str = ""
    model: str = ""
    started: float = field(default_factory=time.monotonic)


@dataclass
class Calls:
    registry: Registry
    metrics: Metrics
    _codec_thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "graphkiln-codec"))

    def succeeded(self, call: Call) -> None:
        self._count(call, 0)

    def abandoned(self, call: Call) -> None:
        self._count(call, CancelledError.error_code)

    def failed(self, call: Call, cause: Exception) -> OpError:
        """The error to tell the client."""
        if isinstance(cause, OpError):
            error = cause
        elif isinstance(cause, MemoryError):
            error = ResourceExhaustedError("out of memory")
        else:
            log.error("a %s request failed", call.api, exc_info=cause)
            error = InternalError(f"this is a bug in graphkiln: {type(cause).__name__}; the server's log has more")
        self._count(call, error.error_code)
        return error

    async def convert(self, size: int, work: Callable[[], T]) -> T:
        """Large bodies take turns on a thread, so that small requests pass them and only one is unpacked at a time."""
        if size < _LARGE_BYTES:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._codec_thread, work)

    def _count(self, call: Call, code: int) -> None:
        model = call.model if self.registry.knows(call.model) else ""
        self.metrics.count_request(model, call.api, call.entrypoint, code, time.monotonic() - call.started)
