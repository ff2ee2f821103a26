"""Keeps large messages from stalling other requests.

JSON goes to a helper process, since a parser holds the GIL from start to end. For protobuf a thread is enough.
"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from graphkiln._formats.system import APART_FROM_CTRL_C, return_freed_pages
from graphkiln.ir.errors import DeadlineExceededError, InternalError, OpError, ResourceExhaustedError

T = TypeVar("T")

LARGE_BYTES = 1 << 19
"""A smaller body takes a few milliseconds."""
_PROTOBUF_THREAD = ThreadPoolExecutor(1, "graphkiln-protobuf")


async def aside(size: int, job: Callable[[], T]) -> T:
    """Runs `job` off the event loop, unless `size`, in bytes, is small."""
    return job() if size < LARGE_BYTES else await asyncio.get_running_loop().run_in_executor(_PROTOBUF_THREAD, job)


class CodecProcess:
    """It starts on first use, does one job at a time, and ends when the server does, since its input then closes."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "graphkiln-codec")
        self._process: subprocess.Popen[bytes] | None = None
        self.waiting_bytes = 0

    async def run(self, size: int, job: Callable[[], T], timeout: float | None) -> T:
        """`job` must pickle. If `size`, in bytes, is small, it runs right here. One that expires waiting never runs."""
        if size < LARGE_BYTES:
            return job()
        self.waiting_bytes += size
        try:
            async with asyncio.timeout(timeout):
                result: T = await asyncio.get_running_loop().run_in_executor(self._thread, self._exchange, job)
        except TimeoutError:
            raise DeadlineExceededError("the request's JSON was not read or written within its timeout") from None
        finally:
            self.waiting_bytes -= size
        return result

    def _exchange(self, job: Callable[[], Any]) -> Any:
        if self._process is None or self._process.poll() is not None:
            # In a session of its own, so that Ctrl-C leaves it to finish the requests that are draining.
            command = [sys.executable, "-P", "-m", __name__]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **APART_FROM_CTRL_C
            )
        process: Any = self._process
        try:
            pickle.dump(job, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            outcome = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            process.kill()
            process.wait()
            raise ResourceExhaustedError("the process that reads and writes large JSON was ended") from None
        if isinstance(outcome, OpError):
            raise outcome
        return outcome


def _outcome_of(job: Callable[[], Any]) -> Any:
    try:
        return job()
    except OpError as error:
        return type(error)(error.message)
    except MemoryError:
        return ResourceExhaustedError("out of memory")
    except Exception as error:
        return InternalError(f"this is a bug in graphkiln: {type(error).__name__}")


def _work() -> None:
    gc.disable()  # or it would walk a document of a million lists again and again as that grows
    with contextlib.suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            pickle.dump(_outcome_of(pickle.load(sys.stdin.buffer)), sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
            sys.stdout.buffer.flush()
            gc.collect()
            gc.freeze()  # the modules need not be walked again
            return_freed_pages()


if __name__ == "__main__":
    _work()
