"""The tensors that the functional API passes from layer to layer, and the calls that they record."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from graphkiln._spec import Shape, type_of
from graphkiln._tracing import nest
from graphkiln._tracing.composite_specs import RaggedTensorSpec, SparseTensorSpec, assemble, parts_of, spec_of_value
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.operators import Overloaded
from graphkiln._tracing.scopes import current_trace
from graphkiln._tracing.trace import Trace
from graphkiln.ir.attributes import Array
from graphkiln.keras._core.masks import mask_of, with_mask
from graphkiln.keras._core.scopes import calling

_LONGEST_SHAPE = 8


class KerasTensor(Overloaded):
    """Stands for a result of a layer in a model that is being put together."""

    _is_recorded = True
    __array_ufunc__ = None  # type: ignore[assignment]  # so that `array + x` comes to its own operator
    tape: ClassVar[Any]
    """Makes a layer of any function of `gk.ops` that is given such a tensor."""

    def __init__(self, spec: Any, node: Node | None = None, mask_spec: Any = None) -> None:
        self.type_spec, self._node, self._mask_spec = spec, node, mask_spec

    @property
    def shape(self) -> Shape | None:
        return self.type_spec.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type_spec.dtype  # type: ignore[no-any-return]

    @property
    def sparse(self) -> bool:
        return isinstance(self.type_spec, SparseTensorSpec)

    @property
    def ragged(self) -> bool:
        return isinstance(self.type_spec, RaggedTensorSpec)

    @property
    def name(self) -> str:
        """That of the layer that it comes from."""
        return "keras_tensor" if self._node is None else str(self._node.layer.name)

    def _concrete(self, use: str, advice: str) -> Array:
        raise misuse(f"a KerasTensor cannot be used {use}: it has no value. Do this in a layer's `call`")

    def _stand_in(self, computed: dict[Node, list[Any]], depth: int = 0) -> Any:
        """A tensor of the current trace. What may be a shape is computed anew, so that its known sizes stay known."""
        node, shape = self._node, self.shape
        is_small = shape is not None and len(shape) < 2 and (shape.num_elements() or np.inf) <= _LONGEST_SHAPE
        if node and node.layer._is_function and is_small and self.dtype.kind == "i" and depth < _LONGEST_SHAPE:
            if node not in computed:
                computed[node] = node.run(lambda x: x._stand_in(computed, depth + 1))
            return computed[node][node.position_of(self)]
        return with_mask(_argument(self.type_spec), self._mask_spec and _argument(self._mask_spec))

    def __repr__(self) -> str:
        return f"<KerasTensor shape={self.shape} dtype={self.dtype} name={self.name}>"


def _argument(spec: Any) -> Any:
    return assemble(spec, (current_trace().argument(type_of(part)) for part in parts_of(spec)))


class Node:
    """One call of a layer. That of an `InputLayer` has no arguments."""

    def __init__(self, layer: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None) -> None:
        self.layer = layer
        self.args, self.kwargs = replaced((args, dict(kwargs or {})), lambda x: x)  # the caller may reuse its lists
        self.inputs: list[KerasTensor] = list(keras_tensors_in((self.args, self.kwargs)))
        self.outputs: list[KerasTensor] = []
        self.result: Any = None
        """The outputs, in the structure that the layer gave them in."""

    def infer(self) -> None:
        """Find the outputs' shapes and dtypes by tracing the call, which also builds the layer."""
        computed: dict[Node, list[Any]] = {}
        with Trace("layer", may_create=True).active(), calling.set(losses=None, training=None, is_inferring=True):
            self.give(self._call(lambda x: x._stand_in(computed)))

    def give(self, result: Any) -> None:
        """Take outputs like these tensors."""
        leaves, structure = nest.flatten(result, composites=False)
        for x in leaves:
            if isinstance(x, KerasTensor):
                self.outputs.append(KerasTensor(x.type_spec, self, x._mask_spec))
            else:
                mask = mask_of(x)
                self.outputs.append(KerasTensor(spec_of_value(x), self, None if mask is None else spec_of_value(mask)))
        self.result = nest.rebuild(structure, self.outputs)

    def run(self, value_of: Callable[[KerasTensor], Any]) -> list[Any]:
        """In a trace: the value of each output."""
        return nest.flatten(self._call(value_of), composites=False)[0]

    def _call(self, value_of: Callable[[KerasTensor], Any]) -> Any:
        args, kwargs = replaced((self.args, self.kwargs), value_of)
        return self.layer(*args, **kwargs)

    def position_of(self, output: KerasTensor) -> int:
        return next(position for position, x in enumerate(self.outputs) if x is output)


def replaced(item: Any, value_of: Callable[[KerasTensor], Any]) -> Any:
    """A call's arguments with something else for each `KerasTensor`, which may be a bound of a slice too."""
    if isinstance(item, KerasTensor):
        return value_of(item)
    if isinstance(item, slice):
        return slice(*replaced([item.start, item.stop, item.step], value_of))
    if isinstance(item, dict):
        return {key: replaced(inner, value_of) for key, inner in item.items()}
    if type(item) in (list, tuple):
        return type(item)(replaced(inner, value_of) for inner in item)
    return item


def keras_tensors_in(item: Any) -> Iterator[KerasTensor]:
    if isinstance(item, KerasTensor):
        yield item
    elif parts := ((None, (item.start, item.stop, item.step)) if isinstance(item, slice) else nest.split(item)):
        for inner in parts[1]:
            yield from keras_tensors_in(inner)
