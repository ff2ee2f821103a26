"""A finished trace, and how another calls it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from graphkiln._driver import keep_only_main
from graphkiln._tracing.operands.operand import is_traced
from graphkiln._tracing.scopes import current_trace
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.assembly import new_op
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Function, Module, Value
from graphkiln.ir.types import TensorType

if TYPE_CHECKING:
    from graphkiln._tracing.trace import Tensor
    from graphkiln._tracing.variable import Variable

HANDLE = TensorType((), dtypes.RESOURCE)

_serials = itertools.count()


def unique_name(stem: str) -> str:
    """A name that TensorFlow accepts for a function, and that nothing else in this process has."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', stem).strip('_').lstrip('0123456789_') or 'function'}_{next(_serials)}"


@dataclass
class Traced:
    """A finished trace. `function` takes its own arguments, then one for each of `captures`."""

    function: Function
    captures: list[Tensor | Variable]
    callees: dict[str, Function] = field(default_factory=dict)
    callbacks: dict[str, Callable[..., Any]] = field(default_factory=dict)

    @property
    def result_types(self) -> list[TensorType]:
        return [result.tensor_type for result in self.function.results]

    def take_also(self, captures: Sequence[Tensor | Variable]) -> None:
        """Take exactly these, in this order. The branches of one op must all take the same."""
        body = self.function.body
        own = len(body.arguments) - len(self.captures)
        known = dict(zip(map(id, self.captures), body.arguments[own:]))
        body.arguments[own:] = [known.get(id(x)) or Value(x._value.type if is_traced(x) else HANDLE) for x in captures]
        for index, argument in enumerate(body.arguments):
            argument.index = index
        self.captures = list(captures)


def call_traced(traced: Traced, tensors: Sequence[Tensor]) -> list[Tensor]:
    trace = current_trace()
    operands = [trace.value_of(x) for x in (*tensors, *traced.captures)]
    types = tuple(type_.dtype for type_ in traced.result_types)
    return trace.add(new_op("StatefulPartitionedCall", [operands], {"f": trace.refer_to(traced), "Tout": types}))


def as_traced(module: Module, stem: str) -> Traced:
    """The module as a function that others may call. Its functions get names that no others have."""
    keep_only_main(module)
    names = {name: unique_name(name if name != "main" else stem) for name in module.functions}

    def renamed(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(renamed, item))
        return (
            FunctionRef(names[item.name], item.attrs) if isinstance(item, FunctionRef) and item.name in names else item
        )

    main = module.main
    for op in module.walk():
        op.attrs = {name: renamed(item) for name, item in op.attrs.items()}
    for function in module.functions.values():
        function.name, function.private, function.attrs = names[function.name], True, {}
    return Traced(main, [], {function.name: function for function in module.functions.values() if function is not main})
