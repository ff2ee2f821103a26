"""The `batch` dialect as host calls, and DeviceIndex."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects import batch
from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.control import HOST_CALL
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.declared_types import types_of
from graphkiln.dialects.tf.kinds import data_results
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.specialization import bind_arguments, constant_op
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.types import I32, I64, TensorType


@lowers("DeviceIndex")
def device_index(b: TfBuilder, *, device_names: Sequence[str]) -> Value:
    return b.constant(device_names.index("CPU") if "CPU" in device_names else len(device_names), I32)


@lowers(batch.ENQUEUE.name)
def enqueue(b: TfBuilder, *operands: Value, program: FunctionRef, batched: int) -> Value:
    """Captured constants move into the program, where they are weights that can be packed."""
    known = {i: folding.constant_value(value) for i, value in enumerate(operands) if i >= batched}
    constants = {i: constant_op(array) for i, array in known.items() if array is not None}
    if constants:
        program = FunctionRef(b.module.add(bind_arguments(b.module.function(program.name), constants)).name)
    passed = [value for i, value in enumerate(operands) if i not in constants]
    return b.host("batch_enqueue", passed, [batch.TICKET], **(b.op.attrs | {"program": program}))[0]


@lowers(batch.UNBATCH.name, handler="unbatch")
@lowers(batch.UNBATCH_GRAD.name, handler="unbatch_grad")
def start(b: TfBuilder, *operands: Value, handler: str) -> Value:
    return b.host(handler, operands, [batch.TICKET], **b.op.attrs)[0]


@lowers(batch.AWAIT.name)
def await_(b: TfBuilder, ticket: Value) -> list[Value]:
    """BatchFunction's results stay unranked, since TensorFlow answers a request of no rows with shape `[0]`."""
    types = [TensorType(None, result.dtype) for result in data_results(b.op)]
    if started := ticket.defined_by(HOST_CALL):
        if "gives" in started.attrs:
            types = list(types_of(started.attrs["gives"]))
        elif started.attrs.get("whole"):
            types = [batch.with_any_rows(x.tensor_type) for x in started.operands]
            types += [TensorType((DYNAMIC, 3), I64), TensorType((), I64)]
        elif (data := {"unbatch": 0, "unbatch_grad": 2}.get(started.attrs["handler"])) is not None:
            types = [batch.with_any_rows(started.operands[data].tensor_type)]
        if started is b.region.last:  # nothing to do meanwhile, so one call to the host both starts and waits
            operands, attrs = started.operands, {k: v for k, v in started.attrs.items() if k != "binds"}
            started.erase()
            return b.host(attrs.pop("handler"), operands, types, waits=True, **attrs)
    return b.host("await", [ticket], types)


def _gather_rows(b: TfBuilder, tasks: Value, tensors: Sequence[Value], *, padded: bool) -> list[Value]:
    types = [TensorType((DYNAMIC, *x.shape[1:]), x.dtype) for x in tensors]
    first, *others = b.host("batch_concatenate", [tasks], types, padded=padded)
    return [first, *(b.require_shape(x, (first.shape[0], *x.shape[1:])) for x in others)]


@lowers(batch.CONCATENATE.name)
def concatenate(b: TfBuilder, tasks: Value, *tensors: Value) -> list[Value]:
    return _gather_rows(b, tasks, tensors, padded=False)


@lowers(batch.PAD.name)
def pad(b: TfBuilder, tasks: Value, *tensors: Value) -> list[Value]:
    """Concatenates again with the padding, so that the rows are copied once. The first call is then dead."""
    source = tensors[0].defined_by(HOST_CALL)
    require(source is not None and source.attrs["handler"] == "batch_concatenate", "only a concatenation is padded")
    return _gather_rows(b, tasks, tensors, padded=True)


@lowers(batch.CALL.name)
def call(b: TfBuilder, *arguments: Value, callee: FunctionRef) -> list[Value]:
    return b.call(callee, arguments)


@lowers(batch.SPLIT.name, handler="batch_split")
@lowers(batch.HAND_OVER.name, handler="batch_hand_over")
def answer(b: TfBuilder, tasks: Value, *tensors: Value, handler: str) -> None:
    b.host(handler, [tasks, *tensors], [])
