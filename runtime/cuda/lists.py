"""Tensor lists. A list is a tuple on the host, as the primitives' evaluators hold it, of tensors on the device."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graphkiln.dialects.prim import lists
from graphkiln.dialects.prim.primitive import Primitive, require
from graphkiln.ir.attributes import Array, map_exprs
from graphkiln.ir.kinds import kind_named
from graphkiln.ir.types import DType, TensorType, Type
from graphkiln.runtime.cuda.memory import Loan
from graphkiln.runtime.cuda.plan import Ref, UseList
from graphkiln.runtime.cuda.workspace import Workspace


@dataclass(frozen=True)
class Element:
    memory: Loan
    address: int
    shape: tuple[int, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)


Elements: TypeAlias = tuple[Element | None, ...]


def upload_list(space: Workspace, items: lists.Items) -> Elements:
    def send(array: Array) -> Element:
        memory = space.pool.borrow(array.nbytes)
        space.upload(memory.address, array)
        return Element(memory, memory.address, array.shape)

    return tuple(None if item is None else send(item) for item in items)


def download_list(space: Workspace, items: Elements, dtype: DType) -> lists.Items:
    return tuple(None if item is None else space.download(item.address, item.shape, dtype.numpy) for item in items)


def use_list(space: Workspace, step: UseList) -> None:
    primitive, place = kind_named(step.primitive), step.result.place
    assert isinstance(primitive, Primitive)
    attrs: dict[str, Any] = {
        k: v if isinstance(v, Type) else map_exprs(v, space.resolve) for k, v in step.attrs.items()
    }
    operands: list[Any] = [
        _keep(space, x) if isinstance(x.type, TensorType) else space.objects[x.place] for x in step.operands
    ]
    if primitive is lists.LIST_SPLIT:
        (whole,), (source,) = operands, step.operands
        assert isinstance(source.type, TensorType)
        size = math.prod(whole.shape[1:]) * source.type.dtype.size
        rows = range(whole.shape[0])
        space.objects[place] = tuple(Element(whole.memory, whole.address + i * size, whole.shape[1:]) for i in rows)
    elif primitive in (lists.LIST_GET, lists.LIST_STACK):
        wanted = [operands[0][attrs["index"]]] if primitive is lists.LIST_GET else operands[0]
        size = math.prod(attrs["shape"]) * attrs["dtype"].size
        start = space.reserve(place, size * len(wanted))
        for number, item in enumerate(wanted):
            _read(space, start + number * size, size, item, attrs["shape"])
    elif primitive is lists.LIST_SHAPE:
        extents = np.asarray(primitive.evaluate(*operands, **attrs))
        space.upload(space.reserve(place, extents.nbytes), extents)
    else:
        space.objects[place] = primitive.evaluate(*operands, **attrs)


def _keep(space: Workspace, tensor: Ref) -> Element:
    shape, dtype = space.form_of(tensor)
    memory = space.copy_of(tensor.place, shape, dtype)
    return Element(memory, memory.address, shape)


def _read(space: Workspace, target: int, size: int, item: Element | None, shape: tuple[int, ...]) -> None:
    if item is not None:
        require(item.shape == shape, lists.SHAPE_MISMATCH)
        space.copy(target, item.address, size)
    elif size:
        space.driver.fill(space.stream, target, 0, size)
