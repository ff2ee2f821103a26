"""Where a functional model starts."""

from __future__ import annotations

from typing import Any

from graphkiln._spec import TensorSpec, TypeSpec
from graphkiln._tracing.composite_specs import RaggedTensorSpec, SparseTensorSpec, spec_of_value
from graphkiln._tracing.errors import misuse
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.symbolic import KerasTensor, Node


class InputLayer(Layer):
    batch_shape: Any = None
    sparse: bool = False
    ragged: bool = False

    _ignored = ("optional",)
    _not_in_keras3 = ("ragged", "trainable")  # early ones take neither
    _renamed = {"input_dtype": "dtype"}

    def __init__(self, shape: Any = None, batch_size: int | None = None, dtype: Any = None, **kwargs: Any) -> None:
        shape = kwargs.pop("input_shape", shape)
        whole = kwargs.pop("batch_input_shape", kwargs.pop("batch_shape", None))
        given = kwargs.pop("input_tensor", None)
        spec = kwargs.pop("type_spec", None) or (None if given is None else getattr(given, "type_spec", None))
        if spec is None and given is not None:
            spec = spec_of_value(given)
        if isinstance(spec, TypeSpec):
            spec, whole, dtype = spec, getattr(spec, "shape", None), getattr(spec, "dtype", None)
            kwargs |= {"sparse": isinstance(spec, SparseTensorSpec), "ragged": isinstance(spec, RaggedTensorSpec)}
        elif shape is not None and whole is not None:
            raise misuse("an input takes `shape` or `batch_shape`, not both")
        elif shape is not None:
            whole = (batch_size, *([shape] if isinstance(shape, int) else shape))
        elif whole is None:
            raise misuse("an input needs a `shape`, which leaves out the batch, or a `tensor` to be like")
        super().__init__(batch_shape=whole and tuple(whole), dtype=dtype, **kwargs)
        if self.sparse and self.ragged:
            raise misuse("an input cannot be both sparse and ragged")
        node = Node(self)
        node.give(KerasTensor(spec if isinstance(spec, TypeSpec) else self._spec()))
        self._nodes.append(node)
        self.built = True

    def _spec(self) -> TypeSpec:
        if self.ragged:
            last_unknown = max((axis for axis, n in enumerate(self.batch_shape) if n is None), default=1)
            return RaggedTensorSpec(self.batch_shape, self.dtype, max(last_unknown, 1))
        return (SparseTensorSpec if self.sparse else TensorSpec)(self.batch_shape, self.dtype)

    def call(self, x: Any) -> Any:
        return x


def Input(
    shape: Any = None, batch_size: int | None = None, dtype: Any = None, *, name: str | None = None,
    sparse: bool | None = None, ragged: bool | None = None, batch_shape: Any = None, tensor: Any = None,
    type_spec: TypeSpec | None = None, optional: bool = False,
) -> KerasTensor:  # fmt: skip
    """An input of a functional model. `shape` leaves out the batch; or `tensor` or `type_spec` says what it is like."""
    layer = InputLayer(
        shape, batch_size, dtype, name=name, sparse=bool(sparse), ragged=bool(ragged), batch_shape=batch_shape,
        input_tensor=tensor, type_spec=type_spec,
    )  # fmt: skip
    output: KerasTensor = layer.output
    return output
