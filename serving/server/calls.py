"""What every request goes through, over either protocol."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, field

from graphkiln._serving.server.metrics import Metrics
from graphkiln._serving.server.registry import Registry
from graphkiln.ir.errors import CancelledError, InternalError, OpError, ResourceExhaustedError

log = logging.getLogger(__package__)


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
        # Its frames hold the request, often in a cycle, and the collector does not know what a body weighs.
        cause.__traceback__ = cause.__context__ = None
        return error

    def _count(self, call: Call, code: int) -> None:
        model = call.model if self.registry.knows(call.model) else ""
        self.metrics.count_request(model, call.api, call.entrypoint, code, time.monotonic() - call.started)
