"""Compile TensorFlow graphs to fast native code.

model = graphkiln.compile("model.pb")
results = model.run({"x:0": array})
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from graphkiln._version import VERSION as __version__  # noqa: F401

if TYPE_CHECKING:
    from graphkiln import compat, errors, keras, ops
    from graphkiln._amp import Amp
    from graphkiln._artifact import load
    from graphkiln._batching import Batching
    from graphkiln._compile import compile
    from graphkiln._composites import RaggedTensor, SparseTensor
    from graphkiln._convert import convert_graph_def, import_graphdef
    from graphkiln._model import Model
    from graphkiln._session import Session
    from graphkiln._spec import TensorSpec
    from graphkiln._tracing.batching import batch_function
    from graphkiln._tracing.callbacks import numpy_function, py_function
    from graphkiln._tracing.composite_specs import Optional, OptionalSpec, RaggedTensorSpec, SparseTensorSpec
    from graphkiln._tracing.concrete import ConcreteFunction
    from graphkiln._tracing.errors import RetracingWarning
    from graphkiln._tracing.export import export_graph_def, export_saved_model
    from graphkiln._tracing.function import Function, function
    from graphkiln._tracing.gradients import custom_gradient, gradients, stop_gradient, value_and_grad
    from graphkiln._tracing.mapping import vectorized_map
    from graphkiln._tracing.scopes import amp_scope
    from graphkiln._tracing.trace import Tensor
    from graphkiln._tracing.variable import Variable
    from graphkiln.ir.limits import Limits, get_limits, set_limits

__all__ = [
    "Amp",
    "Batching",
    "ConcreteFunction",
    "Function",
    "Limits",
    "Model",
    "Optional",
    "OptionalSpec",
    "RaggedTensor",
    "RaggedTensorSpec",
    "RetracingWarning",
    "Session",
    "SparseTensor",
    "SparseTensorSpec",
    "Tensor",
    "TensorSpec",
    "Variable",
    "amp_scope",
    "batch_function",
    "compat",
    "compile",
    "convert_graph_def",
    "custom_gradient",
    "errors",
    "export_graph_def",
    "export_saved_model",
    "function",
    "get_limits",
    "gradients",
    "import_graphdef",
    "keras",
    "load",
    "numpy_function",
    "ops",
    "py_function",
    "set_limits",
    "stop_gradient",
    "value_and_grad",
    "vectorized_map",
]

# Each name is imported on first use, so that a program pays only for the parts that it needs.
_HOMES = {
    "Amp": "_amp",
    "Batching": "_batching",
    "ConcreteFunction": "_tracing.concrete",
    "Function": "_tracing.function",
    "Limits": "ir.limits",
    "Model": "_model",
    "Optional": "_tracing.composite_specs",
    "OptionalSpec": "_tracing.composite_specs",
    "RaggedTensor": "_composites",
    "RaggedTensorSpec": "_tracing.composite_specs",
    "RetracingWarning": "_tracing.errors",
    "Session": "_session",
    "SparseTensor": "_composites",
    "SparseTensorSpec": "_tracing.composite_specs",
    "Tensor": "_tracing.trace",
    "TensorSpec": "_spec",
    "Variable": "_tracing.variable",
    "amp_scope": "_tracing.scopes",
    "batch_function": "_tracing.batching",
    "compile": "_compile",
    "convert_graph_def": "_convert",
    "custom_gradient": "_tracing.gradients",
    "export_graph_def": "_tracing.export",
    "export_saved_model": "_tracing.export",
    "function": "_tracing.function",
    "get_limits": "ir.limits",
    "gradients": "_tracing.gradients",
    "import_graphdef": "_convert",
    "load": "_artifact",
    "numpy_function": "_tracing.callbacks",
    "py_function": "_tracing.callbacks",
    "set_limits": "ir.limits",
    "stop_gradient": "_tracing.gradients",
    "value_and_grad": "_tracing.gradients",
    "vectorized_map": "_tracing.mapping",
}


def __getattr__(name: str) -> Any:
    if name in ("compat", "errors", "keras", "ops", "ir"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    globals()[name] = found = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
