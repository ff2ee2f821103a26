"""The `batch` dialect: TensorFlow's four batch ops, taken apart.

A caller starts something and later awaits its ticket, so that several can be under way at once:

    %ticket = batch.enqueue(%x, %captured) {program = @p, batched = 1, ...}
    %y = batch.await(%ticket)

A batch thread calls the program once for each batch, with the last task's operands and the batch itself:

    func @p(%x, %captured, %batch) {
      %all = batch.concatenate(%batch, %x)
      %padded = batch.pad(%batch, %all)
      %results = batch.call(%padded, %captured) {callee = @f}
      batch.split(%batch, %results)
    }
"""

from __future__ import annotations

from graphkiln.dialects.tf.kinds import data_operands, data_results
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import OpKind, register_kind
from graphkiln.ir.types import DType, TensorType, Type

TICKET = TensorType((), DType("!batch.ticket"))
BATCH = TensorType((), DType("!batch.tasks"))


def with_any_rows(type_: TensorType) -> TensorType:
    """The type of a tensor with any number of such rows."""
    return TensorType((DYNAMIC, *type_.shape[1:]) if type_.shape else None, type_.dtype).erased()


class _BatchOp(OpKind):
    def __init__(self, name: str, *attrs: str, first_operand: Type | None = None, starts: bool = False) -> None:
        super().__init__(f"batch.{name}")
        self._attrs, self._first_operand, self._starts = attrs, first_operand, starts
        register_kind(self)

    def verify(self, op: Operation) -> None:
        if missing := [name for name in self._attrs if name not in op.attrs]:
            raise InvalidArgumentError(f"{self.name} needs the attribute '{missing[0]}'")
        first = self._first_operand
        if isinstance(first, TensorType) and [value.type for value in data_operands(op)[:1]] != [first]:
            raise InvalidArgumentError(f"the first operand of {self.name} must be a tensor<{first.dtype}>")
        if self._starts and [value.type for value in data_results(op)] != [TICKET]:
            raise InvalidArgumentError(f"{self.name} must give one ticket")


ENQUEUE = _BatchOp("enqueue", "program", "batched", "whole", "shared_name", "max_batch_size", starts=True)
"""Joins a batch with its first `batched` operands. With `whole`, the program ends in `hand_over`, not `split`."""
UNBATCH = _BatchOp("unbatch", "shared_name", "timeout_micros", starts=True)
"""Takes data, an index and an id. Leaves the rows of each task in the index, and claims those of the id."""
UNBATCH_GRAD = _BatchOp("unbatch_grad", "shared_name", starts=True)
"""Leaves a gradient under its id. If the original input is not empty, it claims all those in the index."""
AWAIT = _BatchOp("await", first_operand=TICKET)
"""Blocks until the ticket has results, and gives them."""

CONCATENATE = _BatchOp("concatenate", first_operand=BATCH)
"""For each further operand, the rows that all tasks have in its place, in order of arrival."""
PAD = _BatchOp("pad", first_operand=BATCH)
"""Repeats row 0 up to the next size that the queue allows."""
CALL = _BatchOp("call", "callee")
SPLIT = _BatchOp("split", first_operand=BATCH)
"""Answers each task with its own rows."""
HAND_OVER = _BatchOp("hand_over", first_operand=BATCH)
"""Answers the last task with all rows and their index, and the others with none. Each also gets an id."""
