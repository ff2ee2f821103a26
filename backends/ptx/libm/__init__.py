"""The functions of the C library that scalar primitives call, as code of our own. A GPU has no library to link.

They compute in f64, to within a few units in its last place. The f32 forms round those results.

Private: nothing in this package is part of the public interface.
"""

from __future__ import annotations

from collections.abc import Callable

from graphkiln.backends.llvm.code import Module
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.libm import circular, exponential, special
from graphkiln.ir.errors import UnimplementedError

_FUNCTIONS: dict[str, Callable[..., Val]] = circular.FUNCTIONS | exponential.FUNCTIONS | special.FUNCTIONS


def define_math_functions(module: Module) -> None:
    """Give a body to each function that the module calls but lacks."""
    while missing := module.external_functions():
        for name in missing:
            is_single = name not in _FUNCTIONS
            function = _FUNCTIONS.get(name.removesuffix("f") if is_single else name)
            if function is None:
                raise UnimplementedError(f"the GPU targets have no code for the function {name}")
            element, arity = "float" if is_single else "double", function.__code__.co_argcount
            f = module.define(name, element, [element] * arity, attributes="nobuiltin noinline memory(none) willreturn")
            f.ret(function(*(x.convert("fpext", "double") for x in f.arguments)).convert("fptrunc", element))
