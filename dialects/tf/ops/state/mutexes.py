"""Critical sections."""

from __future__ import annotations

from graphkiln.dialects.tf.dtypes import RESOURCE, VARIANT
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.ir.core import Value
from graphkiln.ir.types import TensorType


@lowers("MutexV2")
def mutex(b: TfBuilder, *, container: str, shared_name: str) -> list[Value]:
    return b.host("mutexes.open", [], [TensorType((), RESOURCE)], name=(container, shared_name or b.location.node))


@lowers("MutexLock")
def lock(b: TfBuilder, mutex: Value) -> list[Value]:
    return b.host("mutexes.lock", [mutex], [TensorType((), VARIANT)])


@lowers("ConsumeMutexLock")
def unlock(b: TfBuilder, hold: Value) -> None:
    b.host("mutexes.unlock", [hold], [])
