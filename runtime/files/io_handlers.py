"""The host calls that write and list files, print, and tell the time."""

from __future__ import annotations

import itertools
import sys
import time

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.runtime.executable import Handler
from graphkiln.runtime.host.dispatch import handles, prepares
from graphkiln.runtime.state.elements import only_value
from graphkiln.runtime.state.resources import Resources


@prepares("io.WriteFile")
def _write_file(resources: Resources) -> Handler:
    def write(name: Array, contents: Array) -> list[Array]:
        with resources.files.create(only_value(name, "filename")) as stream:
            stream.write(only_value(contents, "contents"))
        return []

    return write


@prepares("io.MatchingFiles")
def _matching_files(resources: Resources) -> Handler:
    def match(patterns: Array) -> list[Array]:
        if patterns.ndim > 1:
            raise InvalidArgumentError("Input patterns tensor must be scalar or vector")
        names = (name for pattern in patterns.flat for name in resources.files.matching(pattern))
        return [np.array(sorted(names), object)]

    return match


@prepares("io.PrintV2", as_bytes=["end"])
def _print(resources: Resources, *, end: bytes, output_stream: str) -> Handler:
    def write(text: Array) -> list[Array]:
        line = only_value(text, "input") + end
        if output_stream.startswith("file://"):
            with resources.files.append(output_stream) as stream:
                stream.write(line)
        elif output_stream in ("stdout", "stderr") or output_stream.startswith("log("):
            console = sys.stdout if output_stream == "stdout" else sys.stderr
            print(line.decode(errors="replace"), end="", file=console, flush=True)
        else:
            raise UnimplementedError(f"Unknown output stream: {output_stream}")
        return []

    return write


@prepares("io.Print")
def _printer(_: Resources, *, message: str, first_n: int, summarize: int) -> Handler:
    """For the `Print` of TensorFlow 1, which shows the first elements of each tensor."""
    calls = itertools.count()

    def shown(x: Array) -> str:
        items = x.flat[: x.size if summarize < 0 else summarize]
        texts = (item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items)
        return f"[{' '.join(texts)}{'...' * (len(items) < x.size)}]"

    def handler(*tensors: Array) -> list[Array]:
        if first_n < 0 or next(calls) < first_n:
            print(message + "".join(map(shown, tensors)), file=sys.stderr, flush=True)
        return []

    return handler


@handles("io.Timestamp")
def _timestamp() -> list[Array]:
    return [np.array(time.time())]
