"""The pass `lower-to-prim`."""

from __future__ import annotations

from collections.abc import Callable

from graphkiln._formats.stablehlo import read_functions
from graphkiln.dialects.tf.lowering.driver import Lowerer, lower_function
from graphkiln.dialects.tf.lowering.registry import require_supported
from graphkiln.ir.core import Module, Region
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.references import reachable_functions


@register_pass("lower-to-prim")
def lower_to_prim(module: Module) -> None:
    """Rewrite the entry points from flattened TensorFlow ops to primitives.

    Calls and control flow are lowered in place. A private function stays, in the tf dialect, only if a host call
    names it.
    """
    lower_module(module, Lowerer)


def lower_module(module: Module, make_lowerer: Callable[[Region], Lowerer]) -> None:
    require_supported(module)
    bodies = {function: lower_function(module, function, make_lowerer) for function in module.entry_points()}
    read_functions.cache_clear()  # those modules may hold weights
    for function, body in bodies.items():
        function.body.clear()
        function.body = body
    kept = set(map(module.function, reachable_functions(module)))
    for function in [function for function in module.functions.values() if function not in kept]:
        module.functions.pop(function.name).body.clear()
