"""The pass `raise-to-tf`, by which a function with gradients becomes a TensorFlow graph again."""

from __future__ import annotations

from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.ir.attributes import exprs_in
from graphkiln.ir.core import Module, Operation
from graphkiln.ir.dims import Symbol
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.references import remove_unused_functions
from graphkiln.passes.autodiff.raising import primitives  # noqa: F401 - it registers the rules
from graphkiln.passes.autodiff.raising.raiser import Raiser


@register_pass("raise-to-tf")
def raise_to_tf(module: Module) -> None:
    """Rewrite the entry points from primitives to TensorFlow ops. Loops and branches become library functions."""
    for function in module.entry_points():
        _hoist_handles(function.body.first, [op for op in function.body.walk() if op.attrs.get("op") == "VarHandleOp"])
        r = Raiser(module, (argument.type for argument in function.arguments))
        symbols = (s for s in exprs_in(tuple(x.type for x in function.arguments)) if isinstance(s, Symbol))
        r.define(function.arguments, r.region.arguments, symbols)
        r.create(RETURN, r.run(function.body))
        function.body.clear()
        function.body = r.region
    for function in module.functions.values():
        for op in reversed(function.body):
            if op.kind.is_pure and op_type_of(op) and not any(result.users for result in op.results):
                op.erase()
    remove_unused_functions(module)


def _hoist_handles(first: Operation | None, handles: list[Operation]) -> None:
    """One handle for each variable, at the top, which functions then take as an argument as TensorFlow's own do."""
    assert first is not None and first.parent is not None
    top, by_name = first.parent, dict[str, Operation]()
    for op in handles:
        if (kept := by_name.setdefault(op.attrs["options"]["shared_name"], op)) is not op:
            op.replace_with(kept.results)
        elif op is not top.first:
            top.insert(op, top.first)
