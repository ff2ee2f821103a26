"""The host's share of the ops on strings, tables and encoded data, one module a family.

A host call named `family.function` runs that function with the call's operands, and its attributes as keywords.
A family, and the libraries that it needs, are imported when a graph first uses it.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from graphkiln.ir.attributes import text_to_bytes
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.types import STRING, TensorType
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.host.arrays import check_text, text_bytes
from graphkiln.runtime.state.resources import Resources

F = TypeVar("F", bound=Callable[..., Any])

_FAMILIES = {
    module.rpartition(".")[2]: f"graphkiln.runtime.host.{module}"
    for module in (
        *("text.crosses", "text.formatting", "text.hashing", "text.numbers", "text.regexes", "text.strings"),
        *("text.unicode", "parsing.examples", "parsing.records", "parsing.sequences", "lookup.tables"),
        *("media.audio", "media.images", "sparse_maps", "variants"),
    )
}
_COPYING_NO_TEXT = (
    "tables.",
    "hashing.",
    "crosses.",
    "strings.length",
    "strings.equal",
    "strings.ranks",
    "strings.ngrams",
    "regexes.full_match",
)
_MEASURING_THEIR_OWN = ("strings.join", "strings.join_last_axis")
_BINDERS: dict[str, Callable[..., Handler]] = {}


def _name_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"


def _as_declared(function: Callable[..., Any], attrs: dict[str, Any]) -> dict[str, Any]:
    """The IR spells any bytes as text. A parameter that is declared as bytes gets them back."""
    converters: dict[Any, Callable[[Any], Any]] = {
        "bytes": text_to_bytes,
        "Sequence[bytes]": lambda texts: tuple(map(text_to_bytes, texts)),
    }
    hints = function.__annotations__
    return {name: converters.get(hints.get(name), lambda same: same)(value) for name, value in attrs.items()}


def host_op(function: Callable[..., Sequence[Any]]) -> Callable[..., Sequence[Any]]:
    """Decorator for `function(*operands, **attributes)`, which must not change its operands."""
    _BINDERS[_name_of(function)] = lambda _, **attrs: functools.partial(function, **_as_declared(function, attrs))
    return function


def prepared_host_op(binder: F) -> F:
    """Decorator for `binder(resources, **attributes)`, which runs once for each site and gives the handler."""
    _BINDERS[_name_of(binder)] = lambda resources, **attrs: binder(resources, **_as_declared(binder, attrs))
    return binder


def is_host_op(handler: str) -> bool:
    return handler.partition(".")[0] in _FAMILIES and "." in handler


def is_stateless(call: HostCall) -> bool:
    """Whether this is one of these ops that needs nothing but its operands and attributes."""
    return is_host_op(call.handler) and bool(call.attrs.get("pure")) and call.handler != "tables.open_table"


def bind_host_op(call: HostCall, resources: Resources) -> Handler:
    importlib.import_module(_FAMILIES[call.handler.partition(".")[0]])
    if call.handler not in _BINDERS:
        raise InvalidArgumentError(f"there is no host handler named '{call.handler}'", call.location)
    try:
        handler = _BINDERS[call.handler](resources, **{k: v for k, v in call.attrs.items() if k != "pure"})
    except OpError as error:
        error.location = error.location or call.location
        raise
    texts = [i for i, type_ in enumerate(call.operand_types) if isinstance(type_, TensorType) and type_.dtype == STRING]
    if not texts or call.handler.startswith(_COPYING_NO_TEXT) or call.handler in _MEASURING_THEIR_OWN:
        return handler
    return _within_limits(handler, texts)


def _within_limits(handler: Handler, texts: Sequence[int]) -> Handler:
    """Elements may all be one long string, so a tensor that was cheap to make can be too large to copy."""

    def checked(*operands: Any) -> Sequence[Any]:
        size = 0
        for position in texts:
            size += text_bytes(operands[position])
        check_text(size)
        return handler(*operands)

    return checked
