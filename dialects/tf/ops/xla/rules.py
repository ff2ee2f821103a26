"""The table of StableHLO's ops. Most rules also lower the `Xla*` op of the same meaning."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from google.protobuf.message import DecodeError

from graphkiln._formats.schema import message_class
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.ir.attributes import text_to_bytes
from graphkiln.ir.core import Value
from graphkiln.ir.errors import InvalidArgumentError

F = TypeVar("F", bound=Callable[..., Any])
Computation: TypeAlias = Callable[[Sequence[Value]], list[Value]]
"""Builds a region or a function in place, on these arguments."""
Numbers: TypeAlias = Mapping[str, Any]
"""Dimension numbers, by the names that StableHLO's bindings give them."""

_STEPS = frozenset({"interior_padding", "window_strides", "base_dilations", "window_dilations"})
"""The attributes that cannot be symbolic."""


class Rule(NamedTuple):
    function: Callable[..., Any]
    signature: inspect.Signature
    fed: Sequence[str]
    fixed: Mapping[str, Any]

    def apply(self, b: TfBuilder, operands: Sequence[Value], attrs: Mapping[str, Any]) -> list[Value]:
        count = len(operands) - len(self.fed)
        fed = {name: (b.as_ints if name in _STEPS else b.as_dims)(x) for name, x in zip(self.fed, operands[count:])}
        wanted = (p.name for p in self.signature.parameters.values() if p.kind is p.KEYWORD_ONLY)
        options = {name: attrs[name] for name in wanted if name in attrs} | fed | dict(self.fixed)
        try:  # MLIR verifies nothing of a custom call
            self.signature.bind(b, *operands[:count], **options)
        except TypeError as error:
            raise InvalidArgumentError(f"the StableHLO module has a malformed op: {error}") from None
        results = self.function(b, *operands[:count], **options)
        return [results] if isinstance(results, Value) else list(results or ())


RULES: dict[str, Rule] = {}


def stablehlo(*names: str, fed: str = "", **fixed: Any) -> Callable[[F], F]:
    """Like `lowers`. The last operands of a dynamic op stand for the attributes that `fed` names.

    A rule may also ask for its op's `regions`, its results' declared `shapes`, and the last one's `dtype` and `shape`.
    """

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(names, Rule(function, inspect.signature(function), fed.split(), fixed)))
        return function

    return register


def numbers_in(serialized: str, message: str) -> Numbers:
    """The `dimension_numbers` attribute of an `Xla*` op."""
    try:
        numbers = message_class(message).FromString(text_to_bytes(serialized))
    except DecodeError:
        raise InvalidArgumentError("dimension_numbers is not a serialised message of dimension numbers") from None
    return {field.name: getattr(numbers, field.name) for field in numbers.DESCRIPTOR.fields}
