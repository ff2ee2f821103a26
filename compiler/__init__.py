"""Compile TensorFlow graphs to fast native code.

model = graphkiln.compile("model.pb")
results = model.run({"x:0": array})
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from graphkiln._version import VERSION as __version__  # noqa: F401

if TYPE_CHECKING:
    from graphkiln import errors
    from graphkiln._amp import Amp
    from graphkiln._artifact import load
    from graphkiln._batching import Batching
    from graphkiln._compile import compile
    from graphkiln._composites import RaggedTensor, SparseTensor
    from graphkiln._convert import convert_graph_def, import_graphdef
    from graphkiln._model import Model
    from graphkiln._session import Session
    from graphkiln._spec import TensorSpec
    from graphkiln.ir.limits import Limits, get_limits, set_limits

__all__ = [
    "Amp",
    "Batching",
    "Limits",
    "Model",
    "RaggedTensor",
    "Session",
    "SparseTensor",
    "TensorSpec",
    "compile",
    "convert_graph_def",
    "errors",
    "get_limits",
    "import_graphdef",
    "load",
    "set_limits",
]

# Each name is imported on first use, so that a program pays only for the parts that it needs.
_HOMES = {
    "Amp": "_amp",
    "Batching": "_batching",
    "Limits": "ir.limits",
    "Model": "_model",
    "RaggedTensor": "_composites",
    "Session": "_session",
    "SparseTensor": "_composites",
    "TensorSpec": "_spec",
    "compile": "_compile",
    "convert_graph_def": "_convert",
    "get_limits": "ir.limits",
    "import_graphdef": "_convert",
    "load": "_artifact",
    "set_limits": "ir.limits",
}


def __getattr__(name: str) -> Any:
    if name in ("errors", "ir"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    globals()[name] = found = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
