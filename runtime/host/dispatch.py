"""The registry of handlers, one for each declaration in `dialects/host/`.

A family of handlers, and the libraries that it needs, are imported when a graph first uses it.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from graphkiln.dialects.host.calls import DECLARED, IDENTITY
from graphkiln.ir.attributes import FunctionRef, text_to_bytes
from graphkiln.ir.errors import InternalError, InvalidArgumentError, OpError
from graphkiln.ir.types import STRING, TensorType
from graphkiln.runtime.executable import CompileFor, Handler, HostCall
from graphkiln.runtime.host.arrays import check_text, text_bytes
from graphkiln.runtime.state.resources import Resources

FAMILIES = {
    "accumulators": "state.accumulators",
    "audio": "host.media.audio",
    "batching": "batching.batch_handlers",
    "boxes": "host.boxes",
    "callbacks": "host.callbacks",
    "checkpoints": "files.checkpoints.handlers",
    "crosses": "host.text.crosses",
    "data": "data.handlers",
    "dispatch": "host.dispatch",
    "examples": "host.parsing.examples",
    "factorizations": "host.factorizations",
    "fast_ops": "host.text.fast_ops",
    "formatting": "host.text.formatting",
    "hashing": "host.text.hashing",
    "images": "host.media.images",
    "io": "files.io_handlers",
    "mutexes": "state.mutexes",
    "messages": "host.parsing.messages",
    "normalization": "host.text.normalization",
    "numbers": "host.text.numbers",
    "queues": "state.queue_handlers",
    "random": "state.random_counters",
    "readers": "state.readers",
    "records": "host.parsing.records",
    "regexes": "host.text.regexes",
    "sentencepieces": "host.text.sentencepieces",
    "sequences": "host.parsing.sequences",
    "sparse_maps": "host.sparse_maps",
    "specialization": "host.specialization",
    "strings": "host.text.strings",
    "summaries": "files.summaries",
    "tables": "host.lookup.tables",
    "tensor_maps": "host.tensor_maps",
    "tokenizers": "host.text.tokenizers",
    "trees": "host.trees.handlers",
    "unicode": "host.text.unicode",
    "variables": "state.variable_handlers",
    "variants": "host.variants",
}
"""The module of `graphkiln.runtime` that registers each family."""


@dataclass
class Host:
    """A `HostBinder`. `compiler_of` gives the means to compile a function that a host call names."""

    resources: Resources
    py_funcs: Mapping[str, Callable[..., Any]]
    compiler_of: Callable[[FunctionRef], CompileFor]

    def __call__(self, call: HostCall) -> Handler:
        if (declaration := DECLARED.get(call.handler)) is None:
            raise InvalidArgumentError(f"there is no host handler named '{call.handler}'", call.location)
        importlib.import_module(f"graphkiln.runtime.{FAMILIES[declaration.family]}")
        try:
            bound = BINDERS[call.handler](call, self)
        except OpError as error:
            error.location = error.location or call.location
            raise
        handler = _within_limits(bound, call) if declaration.copies_text else bound
        return (lambda *operands: handler(*operands)[0].results()) if call.attrs.get("waits") else handler


def _within_limits(handler: Handler, call: HostCall) -> Handler:
    """Elements may all be one long string, so a tensor that was cheap to make can be too large to copy."""
    texts = [i for i, type_ in enumerate(call.operand_types) if isinstance(type_, TensorType) and type_.dtype == STRING]

    def checked(*operands: Any) -> Sequence[Any]:
        size = 0
        for position in texts:
            size += text_bytes(operands[position])
        check_text(size)
        return handler(*operands)

    return checked if texts else handler


Binder: TypeAlias = Callable[[HostCall, Host], Handler]
B = TypeVar("B", bound=Binder)
F = TypeVar("F", bound=Callable[..., Any])

BINDERS: dict[str, Binder] = {}


def binds(*names: str) -> Callable[[B], B]:
    """Decorator for `binder(call, host)`, which runs once for each site and gives the handler."""

    def register(binder: B) -> B:
        for name in names:
            if BINDERS.setdefault(name, binder) is not binder:
                raise InternalError(f"the host call {name} has two handlers")
        return binder

    return register


def prepares(name: str, *, as_bytes: Sequence[str] = ()) -> Callable[[F], F]:
    """`binds` for `binder(resources, **attributes)`. The IR spells bytes as text, which `as_bytes` turns back."""

    def register(binder: F) -> F:
        binds(name)(lambda call, host: binder(host.resources, **_keywords(call, as_bytes)))
        return binder

    return register


def handles(name: str, *, as_bytes: Sequence[str] = ()) -> Callable[[F], F]:
    """Decorator for `function(*operands, **attributes)`, which needs nothing prepared."""

    def register(function: F) -> F:
        binds(name)(lambda call, _: functools.partial(function, **_keywords(call, as_bytes)))
        return function

    return register


def _keywords(call: HostCall, as_bytes: Sequence[str]) -> dict[str, Any]:
    keywords = {name: value for name, value in call.attrs.items() if name != "pure"}
    for name in keywords.keys() & as_bytes:
        text = keywords[name]
        keywords[name] = text_to_bytes(text) if isinstance(text, str) else tuple(map(text_to_bytes, text))
    return keywords


@binds(IDENTITY)
def _bind_identity(call: HostCall, _: Host) -> Handler:
    if call.attrs.get("squeezes"):
        return lambda x: [x.reshape(()) if getattr(x, "size", 0) == 1 else x]
    return lambda *operands: operands
