"""What a primitive is: a type rule, a NumPy evaluator and, for a view, an index map."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from graphkiln.ir.attributes import Attributes
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim, Expr, Shape
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import OpKind, Trait, close_dialect, register_kind
from graphkiln.ir.text.printer import print_type
from graphkiln.ir.types import Type

close_dialect("prim")
close_dialect("loop")

Index: TypeAlias = Shape
"""The position of one element: a dim for each axis, written in terms of a kernel's loop variables."""


class Primitive(OpKind):
    """An operation of the prim dialect.

    `infer(*operands, **attrs)` gives the result's type (None for no result) or raises `InvalidArgumentError`.
    `evaluate(*arrays, **attrs)` computes it in NumPy, given integers for all dims.
    `symbolic`, in the same form, computes on object arrays of dims; it is how shape tensors are tracked.
    """

    def __init__(
        self,
        name: str,
        infer: Callable[..., Type | None],
        evaluate: Callable[..., Any],
        *,
        symbolic: Callable[..., Any] | None = None,
        traits: Trait = Trait.PURE,
    ) -> None:
        super().__init__(name if "." in name else f"prim.{name}", traits)
        self.infer = infer
        self.evaluate = evaluate
        self.symbolic = symbolic
        register_kind(self)

    def verify(self, op: Operation) -> None:
        for name, (what, fits) in _numeric_attributes(self.infer).items():
            if name in op.attrs and not fits(op.attrs[name]):
                raise InvalidArgumentError(f"'{name}' of {self.name} must be {what}")
        try:
            inferred = self.infer(*op.operands, **own_attrs(op))
        except (TypeError, AttributeError, IndexError) as error:
            raise InvalidArgumentError(f"{self.name} has the wrong operands or attributes: {error}") from None
        expected = [] if inferred is None else [inferred]
        if expected != [result.type for result in op.results]:
            raise InvalidArgumentError(f"{self.name} must give ({', '.join(map(print_type, expected))})")


class View(Primitive):
    """A primitive that only re-addresses its one operand. `source_index(op, index)` says where an element is."""

    def __init__(
        self,
        name: str,
        infer: Callable[..., Type],
        evaluate: Callable[..., Any],
        source_index: Callable[[Operation, Index], Index],
        result_index: Callable[[Operation, Index], Index] | None = None,
    ) -> None:
        super().__init__(name, infer, evaluate, symbolic=evaluate)
        self.source_index = source_index
        self.result_index = result_index
        """The inverse map, for a view that keeps every element exactly once."""


def _is_integer(value: object) -> bool:
    return type(value) is int


def _is_dim(value: object) -> bool:
    return _is_integer(value) or isinstance(value, Expr)


_NUMERIC: dict[object, tuple[str, Callable[[Any], bool]]] = {
    int: ("an integer", _is_integer),
    Dim: ("a dimension", _is_dim),
    tuple[int, ...]: ("a list of integers", lambda x: isinstance(x, tuple) and all(map(_is_integer, x))),
    Shape: ("a list of dimensions", lambda x: isinstance(x, tuple) and all(map(_is_dim, x))),
}


@functools.cache
def _numeric_attributes(infer: Callable[..., Any]) -> dict[str, tuple[str, Callable[[Any], bool]]]:
    """A type rule declares them by its annotations, and computes with them unchecked."""
    hints = inspect.get_annotations(infer, eval_str=True)
    return {name: _NUMERIC[hint] for name, hint in hints.items() if hint in _NUMERIC}


def own_attrs(op: Operation) -> Attributes:
    """Without the notes that passes leave on any operation, such as `loop.buffers`."""
    return {name: value for name, value in op.attrs.items() if "." not in name}


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InvalidArgumentError(message)


def require_same(what: str, items: Sequence[object]) -> None:
    if any(item != items[0] for item in items):
        raise InvalidArgumentError(f"{what} must be equal, got {' and '.join(map(str, items))}")
