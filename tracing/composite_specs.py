"""Specs of values that are made of several tensors: sparse, ragged and optional ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from graphkiln._composites import RaggedTensor, SparseTensor
from graphkiln._spec import Shape, TensorSpec, TypeSpec, UsageError, as_shape, common_shape, element_type, shapes_fit
from graphkiln._tracing import nest
from graphkiln._tracing.conversion import is_list_of_numbers, natural_dtype
from graphkiln._tracing.dispatch import apply_all, as_tensor, known_value
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.operand import Operand
from graphkiln._tracing.trace import Tensor
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.ir.errors import InvalidArgumentError


class CompositeSpec(TypeSpec):
    def _parts(self) -> list[TensorSpec]:
        raise NotImplementedError

    def _split(self, value: Any) -> list[Any]:
        """The tensors of a value that is compatible."""
        return nest.flatten(value)[0]

    def _assemble(self, tensors: Iterator[Any]) -> Any:
        raise NotImplementedError


def _hashable(spec: Any, **fields: Any) -> None:
    for name, value in fields.items():
        object.__setattr__(spec, name, value)


@dataclass(frozen=True, init=False)
class SparseTensorSpec(CompositeSpec):
    """Describes a `gk.SparseTensor` by the shape of the dense tensor that it stands for."""

    shape: Shape | None
    dtype: np.dtype[Any]

    def __init__(self, shape: Iterable[int | None] | None = None, dtype: Any = np.float32) -> None:
        _hashable(self, shape=as_shape(shape), dtype=element_type(dtype).numpy)

    @classmethod
    def from_value(cls, value: SparseTensor) -> SparseTensorSpec:
        known, rank = known_value(value.dense_shape), (value.dense_shape.shape or (None,))[0]
        sizes: Any = value.dense_shape
        if known is None and isinstance(sizes, Tensor) and (op := sizes._value.op) and op_type_of(op) == "Pack":
            each = (known_value(Tensor(sizes._trace, size)) for size in op.operands)
            return cls([None if size is None else int(size) for size in each], value.values.dtype)
        return cls(known.tolist() if known is not None else None if rank is None else [None] * rank, value.values.dtype)

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        other = self.from_value(spec_or_value) if isinstance(spec_or_value, SparseTensor) else spec_or_value
        return isinstance(other, SparseTensorSpec) and self.dtype == other.dtype and shapes_fit(self.shape, other.shape)

    def _join(self, other: SparseTensorSpec) -> Self | None:
        return type(self)(common_shape(self.shape, other.shape), self.dtype) if self.dtype == other.dtype else None

    def _parts(self) -> list[TensorSpec]:
        rank = None if self.shape is None else len(self.shape)
        return [TensorSpec([None, rank], np.int64), TensorSpec([None], self.dtype), TensorSpec([rank], np.int64)]

    def _assemble(self, tensors: Iterator[Any]) -> SparseTensor:
        indices, values, sizes = next(tensors), next(tensors), next(tensors)
        if self.shape is not None and None not in self.shape and isinstance(sizes, Operand):
            sizes = as_tensor(np.array(self.shape, np.int64))
        elif self.shape is not None and any(self.shape) and isinstance(sizes, Tensor):  # `from_value` reads this form
            (sizes,) = apply_all(
                "Pack", [sizes[axis] if n is None else np.int64(n) for axis, n in enumerate(self.shape)]
            )
        return SparseTensor(indices, values, sizes)


@dataclass(frozen=True, init=False)
class RaggedTensorSpec(CompositeSpec):
    """Describes a `gk.RaggedTensor`. `shape` has None for each ragged axis; by default all but the first are."""

    shape: Shape | None
    dtype: np.dtype[Any]
    ragged_rank: int
    row_splits_dtype: np.dtype[Any]

    def __init__(
        self,
        shape: Iterable[int | None] | None = None,
        dtype: Any = np.float32,
        ragged_rank: int | None = None,
        row_splits_dtype: Any = np.int64,
    ) -> None:
        extents = as_shape(shape)
        if ragged_rank is None and extents is None:
            raise UsageError("Must specify ragged_rank or a shape with a known rank.")
        depth = len(extents or ()) - 1 if ragged_rank is None else ragged_rank
        if depth < 1 or (extents is not None and depth >= len(extents)):
            raise UsageError(f"ragged_rank must be at least 1 and less than the rank, got {depth} for shape {extents}")
        splits = element_type(row_splits_dtype).numpy
        _hashable(self, shape=extents, dtype=element_type(dtype).numpy, ragged_rank=depth, row_splits_dtype=splits)

    @classmethod
    def from_value(cls, value: RaggedTensor) -> RaggedTensorSpec:
        flat, *splits = nest.flatten(value)[0]
        count = (value.row_splits.shape or (None,))[0]
        shape = None if flat.shape is None else [count and count - 1, *[None] * len(splits), *flat.shape[1:]]
        return cls(shape, flat.dtype, len(splits), splits[0].dtype)

    def _is_like(self, other: RaggedTensorSpec) -> bool:
        return all(getattr(self, name) == getattr(other, name) for name in ("dtype", "ragged_rank", "row_splits_dtype"))

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        other = self.from_value(spec_or_value) if isinstance(spec_or_value, RaggedTensor) else spec_or_value
        return isinstance(other, RaggedTensorSpec) and self._is_like(other) and shapes_fit(self.shape, other.shape)

    def _join(self, other: RaggedTensorSpec) -> Self | None:
        shape = common_shape(self.shape, other.shape)
        return type(self)(shape, self.dtype, self.ragged_rank, self.row_splits_dtype) if self._is_like(other) else None

    def _parts(self) -> list[TensorSpec]:
        rows = self.shape[0] if self.shape else None
        counts = [*[None] * (self.ragged_rank - 1), None if rows is None else rows + 1]
        flat = TensorSpec(self.shape and [None, *self.shape[self.ragged_rank + 1 :]], self.dtype)
        return [flat, *(TensorSpec([count], self.row_splits_dtype) for count in counts)]

    def _assemble(self, tensors: Iterator[Any]) -> Any:
        value = next(tensors)
        for _ in range(self.ragged_rank):
            value = RaggedTensor(value, next(tensors))
        return value


class Optional:
    """A value that may be missing, as `tf.experimental.Optional`. One trace serves both cases."""

    def __init__(self, has_value: Any, value: Any) -> None:
        self._has_value, self._value = has_value, value

    @staticmethod
    def from_value(value: Any) -> Optional:
        return Optional(
            as_tensor(True), as_tensor(value) if is_list_of_numbers(value) else nest.map_leaves(as_tensor, value)
        )

    @staticmethod
    def empty(element_spec: Any) -> Optional:
        """It holds zeros, which nothing can get at."""

        def zeros(spec: TensorSpec) -> Any:
            return as_tensor(
                np.full([n or 0 for n in spec.shape or ()], b"" if spec.dtype == object else 0, spec.dtype)
            )

        specs, structure = nest.flatten(element_spec)
        values = [assemble(spec, map(zeros, parts_of(spec))) for spec in specs]
        optional = Optional(as_tensor(False), nest.rebuild(structure, values))
        optional._declared = element_spec
        return optional

    _declared: Any = None

    @property
    def element_spec(self) -> Any:
        leaves, structure = nest.flatten(self._value, composites=False)
        return self._declared or nest.rebuild(structure, map(spec_of_value, leaves))

    def has_value(self) -> Any:
        return self._has_value

    def get_value(self) -> Any:
        message = "The given optional does not have a value."
        if isinstance(self._has_value, Operand):
            apply_all("Assert", self._has_value, [message])
        elif not self._has_value:
            raise InvalidArgumentError(message)
        return self._value


class OptionalSpec(CompositeSpec):
    """Describes a `gk.Optional`. A call may pass None or the bare value in its place."""

    def __init__(self, element_spec: Any) -> None:
        specs, self._structure = nest.flatten(element_spec)
        self._specs: tuple[TypeSpec, ...] = tuple(specs)
        if not all(isinstance(spec, TypeSpec) for spec in specs):
            raise UsageError(f"an OptionalSpec is made of specs, got {element_spec!r}")

    @property
    def element_spec(self) -> Any:
        return nest.rebuild(self._structure, self._specs)

    @classmethod
    def from_value(cls, value: Optional) -> OptionalSpec:
        return cls(value.element_spec)

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        other = self.from_value(spec_or_value) if isinstance(spec_or_value, Optional) else spec_or_value
        if not isinstance(other, OptionalSpec) or not nest.alike(self._structure, other._structure):
            return False
        return all(own.is_compatible_with(spec) for own, spec in zip(self._specs, other._specs))

    def _join(self, other: OptionalSpec) -> Self | None:
        joined = [own.most_specific_common_supertype([spec]) for own, spec in zip(self._specs, other._specs)]
        fits = nest.alike(self._structure, other._structure) and None not in joined
        return type(self)(nest.rebuild(self._structure, joined)) if fits else None

    def _parts(self) -> list[TensorSpec]:
        return [TensorSpec((), np.bool_), *(part for spec in self._specs for part in parts_of(spec))]

    def _split(self, value: Optional) -> list[Any]:
        known = known_value(value._has_value)
        is_empty = known is not None and not known  # then its zeros may have been made for a looser spec
        return nest.flatten(Optional.empty(self.element_spec) if is_empty else value)[0]

    def _assemble(self, tensors: Iterator[Any]) -> Optional:
        return Optional(next(tensors), nest.rebuild(self._structure, [assemble(spec, tensors) for spec in self._specs]))

    def adopt(self, value: Any) -> Optional:
        """An optional for None or a bare value."""
        if value is None or isinstance(value, Optional):
            return value or Optional.empty(self.element_spec)
        if isinstance(self.element_spec, TensorSpec):
            value = as_tensor(value, element_type(self.element_spec.dtype))
        return Optional.from_value(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OptionalSpec) and (self._structure, self._specs) == (other._structure, other._specs)

    def __hash__(self) -> int:
        return hash((self._structure, self._specs))

    def __reduce__(self) -> tuple[Any, ...]:
        return OptionalSpec, (self.element_spec,)

    def __repr__(self) -> str:
        return f"OptionalSpec({self.element_spec!r})"


def parts_of(spec: TypeSpec) -> list[TensorSpec]:
    """The spec of each tensor that a value is made of."""
    if isinstance(spec, TensorSpec):
        return [spec]
    assert isinstance(spec, CompositeSpec)
    return spec._parts()


def assemble(spec: TypeSpec, tensors: Iterator[Any]) -> Any:
    return spec._assemble(tensors) if isinstance(spec, CompositeSpec) else next(tensors)


_SPECS: dict[type, Any] = {SparseTensor: SparseTensorSpec, RaggedTensor: RaggedTensorSpec, Optional: OptionalSpec}


def spec_of_value(value: Any) -> TypeSpec:
    if type(value) in _SPECS:
        spec: TypeSpec = _SPECS[type(value)].from_value(value)
        return spec
    if type(value) in nest.COMPOSITES:
        raise misuse(f"a {type(value).__name__} cannot be an argument or a result of a traced function")
    return TensorSpec(value.shape if hasattr(value, "shape") else np.shape(value), natural_dtype(value))


nest.COMPOSITES.update(
    {
        SparseTensor: nest.Composite(
            lambda x: (None, [x.indices, x.values, x.dense_shape]), lambda _, parts: SparseTensor(*parts)
        ),
        RaggedTensor: nest.Composite(lambda x: (None, [x.values, x.row_splits]), lambda _, parts: RaggedTensor(*parts)),
        Optional: nest.Composite(lambda x: (None, [x._has_value, x._value]), lambda _, parts: Optional(*parts)),
    }
)
