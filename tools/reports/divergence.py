"""Compares results, and finds the first node at which two engines part ways."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphkiln.dialects.tf.graph import ENTRY_FUNCTION, needed_by
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.frontend.export.graph_def import export_graph_def
from graphkiln.frontend.tensorflow.file import GRAPH_DEF, TensorFlowFile
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Function, Module, Operation, Value
from graphkiln.ir.types import STRING, TensorType, dtype_of, format_shape

PROBE = "graphkiln_probe:0"


class Tolerance(NamedTuple):
    """`atol` is a fraction of the largest expected magnitude, since a sum's error follows the size of its terms."""

    rtol: float
    atol: float

    def difference(self, got: Array, want: Array) -> str | None:
        """How `got` is wrong, or None."""
        want = want.astype(object) if want.dtype.kind == "S" else want
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return f"{got.dtype} {format_shape(got.shape)}, expected {want.dtype} {format_shape(want.shape)}"
        close = np.asarray(got == want)
        if dtype_of(got.dtype).kind in "fc":
            ours, theirs = (x.astype(np.complex128 if got.dtype.kind == "c" else np.float64) for x in (got, want))
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            # A 16-bit float cannot be held closer than a few of its own steps.
            least = {"float16": 2.0**-8, "bfloat16": 2.0**-5}.get(got.dtype.name, 0)
            close = np.isclose(ours, theirs, max(self.rtol, least), max(self.atol, least) * scale, equal_nan=True)
        if close.all():
            return None
        at = np.unravel_index(np.argmin(close), want.shape)
        return (
            f"{np.sum(~close)} of {want.size} differ; at {format_shape(map(int, at))}: {got[at]}, expected {want[at]}"
        )


def probe_inputs(module: Module) -> list[str]:
    return [f"graphkiln_input_{argument.index}:0" for argument in module.main.arguments]


def probe(module: Module, value: Value) -> TensorFlowFile:
    """The model as a GraphDef whose one output, `PROBE`, is a value of its main function."""
    copies: dict[Value, Value] = {}
    body = module.main.body.clone(copies)
    body.terminator.set_operands([copies[value]])
    names = {"inputs": ",".join(probe_inputs(module)), "outputs": PROBE}
    main = Function("main", body, {ENTRY_FUNCTION: names})
    graph_def = export_graph_def(Module({**module.functions, "main": main}, module.attrs))
    return TensorFlowFile(f"<{GRAPH_DEF}>", None, GRAPH_DEF, graph_def)


def _can_fetch(value: Value) -> bool:
    is_data = isinstance(value.type, TensorType) and (value.dtype.is_numeric or value.dtype == STRING)
    return is_data and value.op is not None and op_type_of(value.op) != "Const"


def first_divergence(wrong: Value, reason: str, differs: Callable[[Value], str | None]) -> tuple[Value, str]:
    """A value that differs although all that it is made from agree, and how. `wrong` is one that is known to differ.

    It bisects the ancestors, fetching one value at a time: fetching all at once would undo fusion and hide its faults.
    """
    innocent: set[Operation] = set()
    agreed: set[Value] = set()
    while wrong.op is not None and wrong.op.parent is not None:
        needed = needed_by([wrong.op])
        used = dict.fromkeys(x for op in wrong.op.parent if op in needed for x in op.operands)
        candidates = [x for x in used if _can_fetch(x) and x not in agreed]
        # An error can shrink and grow again, so the operands are tried even when the bisection has cleared them.
        suspects = [x for x in candidates if x.op not in innocent] or [x for x in candidates if x in wrong.op.operands]
        if not suspects:
            break
        middle = suspects[len(suspects) // 2]
        if found := differs(middle):
            wrong, reason = middle, found
        elif middle.op is not None:
            agreed.add(middle)
            innocent |= needed_by([middle.op]) - {middle.op}
    return wrong, reason
