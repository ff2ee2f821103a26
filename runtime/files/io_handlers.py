"""The host calls named `io.*`."""

from __future__ import annotations

import functools
import itertools
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from graphkiln.ir.attributes import Array, text_to_bytes
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.files.access import FileAccess
from graphkiln.runtime.state.elements import only_value, scalar_of


def bind(call: HostCall, files: FileAccess) -> Handler:
    """Protobuf is imported only for the ops that need it."""
    op_type = call.handler.removeprefix("io.")
    if op_type in _PLAIN:
        return functools.partial(_PLAIN[op_type], call, files)
    if op_type == "Print":
        return _printer(**{name: call.attrs[name] for name in ("message", "first_n", "summarize")})
    if "Summary" in op_type:
        from graphkiln.runtime.files.summaries import summarize

        return lambda *operands: [scalar_of(summarize(call, *operands))]
    from graphkiln.runtime.files.checkpoints.handlers import HANDLERS

    return functools.partial(HANDLERS[op_type], call, files)


def _write_file(call: HostCall, files: FileAccess, name: Array, contents: Array) -> list[Array]:
    with files.create(only_value(name, "filename")) as stream:
        stream.write(only_value(contents, "contents"))
    return []


def _matching_files(call: HostCall, files: FileAccess, patterns: Array) -> list[Array]:
    if patterns.ndim > 1:
        raise InvalidArgumentError("Input patterns tensor must be scalar or vector")
    return [np.array(sorted(name for pattern in patterns.flat for name in files.matching(pattern)), object)]


def _print(call: HostCall, files: FileAccess, text: Array) -> list[Array]:
    line, place = only_value(text, "input") + text_to_bytes(call.attrs["end"]), call.attrs["output_stream"]
    if place.startswith("file://"):
        with files.append(place) as stream:
            stream.write(line)
    elif place in ("stdout", "stderr") or place.startswith("log("):
        print(line.decode(errors="replace"), end="", file=sys.stdout if place == "stdout" else sys.stderr, flush=True)
    else:
        raise UnimplementedError(f"Unknown output stream: {place}")
    return []


def _printer(message: str, first_n: int, summarize: int) -> Handler:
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


_PLAIN: dict[str, Callable[..., Sequence[Array]]] = {
    "WriteFile": _write_file,
    "MatchingFiles": _matching_files,
    "PrintV2": _print,
    "Timestamp": lambda call, files: [np.array(time.time())],
}
