"""Moves values between Python and a workspace, for arguments, results and host calls."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.prim.primitive import Primitive
from graphkiln.ir.attributes import map_exprs
from graphkiln.ir.dims import Symbol
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import kind_named
from graphkiln.ir.types import ListType, TensorType, Type, holds_host_values
from graphkiln.runtime.cuda.lists import download_list, upload_list
from graphkiln.runtime.cuda.plan import CallHost, Ref
from graphkiln.runtime.cuda.workspace import Workspace
from graphkiln.runtime.executable import Handler
from graphkiln.runtime.native.host_bridge import checked_result
from graphkiln.runtime.native.host_values import unshared
from graphkiln.runtime.native.program import extents_of


def send(space: Workspace, ref: Ref, value: Any) -> None:
    if holds_host_values(ref.type):
        space.objects[ref.place] = value
    elif isinstance(ref.type, ListType):
        space.objects[ref.place] = upload_list(space, value)
    else:
        space.upload(space.reserve(ref.place, value.nbytes), value)


def receive(space: Workspace, ref: Ref) -> Any:
    """A value that its receiver may keep and change."""
    if holds_host_values(ref.type):
        return unshared(space.objects[ref.place])
    if isinstance(ref.type, ListType):
        return download_list(space, space.objects[ref.place], ref.type.element.dtype)
    return space.read(ref)


def bind_extents(space: Workspace, type_: Type, value: Any, symbols: Container[Symbol] | None = None) -> None:
    """Take the type's symbols, or only those in `symbols`, from the value's extents."""
    for axis, extent in enumerate(extents_of(type_)):
        if isinstance(extent, Symbol) and (symbols is None or extent in symbols):
            space.bind(extent, len(value) if isinstance(type_, ListType) else value.shape[axis])


def call_host(space: Workspace, step: CallHost, handler: Handler | None) -> None:
    space.raise_if_failed()
    operands = [receive(space, ref) for ref in step.operands]
    results = _evaluate(space, step, operands) if handler is None else handler(*operands)
    if len(results) != len(step.results):
        raise InvalidArgumentError(f"expected {len(step.results)} results, got {len(results)}")
    for ref, result in zip(step.results, results):
        if isinstance(ref.type, TensorType) and (ref.type.dtype.is_numeric or isinstance(result, np.ndarray)):
            extents = [-1 if extent in step.binds else space.resolve(extent) for extent in ref.type.dims()]
            result = checked_result(result, ref.type, extents)
        bind_extents(space, ref.type, result, step.binds)
        send(space, ref, result)


def _evaluate(space: Workspace, step: CallHost, operands: Sequence[Any]) -> list[Any]:
    primitive, (result,) = kind_named(step.call.handler), step.results
    assert isinstance(primitive, Primitive)
    attrs = {k: v if isinstance(v, Type) else map_exprs(v, space.resolve) for k, v in step.call.attrs.items()}
    value = primitive.evaluate(*operands, **attrs)
    return [np.asarray(value, result.type.dtype.numpy) if isinstance(result.type, TensorType) else value]
