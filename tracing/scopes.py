"""What this thread is tracing, and the scopes that say something about the ops traced inside them."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphkiln._tracing.trace import Trace


class ThreadState(threading.local):
    @contextlib.contextmanager
    def set(self, **changes: Any) -> Iterator[None]:
        """Change this thread's state for a while."""
        before = {name: getattr(self, name) for name in changes}
        vars(self).update(changes)
        try:
            yield
        finally:
            vars(self).update(before)


class _State(ThreadState):
    trace: Trace | None = None
    scope = ""
    allows_half = True


state = _State()
setting = state.set


def current_trace() -> Trace:
    assert state.trace is not None
    return state.trace


@contextlib.contextmanager
def amp_scope(enabled: bool = True) -> Iterator[None]:
    """With False, the ops traced inside stay float32 under mixed precision, and so do their gradients."""
    with setting(allows_half=bool(enabled)):
        yield


@contextlib.contextmanager
def name_scope(name: str) -> Iterator[None]:
    """Put `name/` before the names of the ops traced inside, as errors, exports and `Amp(keep_float32=)` see them."""
    with setting(scope=f"{state.scope}{re.sub(r'[^A-Za-z0-9_./-]', '_', name).strip('/')}/"):
        yield


@contextlib.contextmanager
def init_scope() -> Iterator[None]:
    """Step out of the trace: ops inside run at once, on arrays."""
    with setting(trace=None):
        yield
