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
    from graphkiln._compile import compile
    from graphkiln._convert import convert_graph_def, import_graphdef
    from graphkiln._model import Model
    from graphkiln._session import Session
    from graphkiln._spec import TensorSpec

__all__ = ["Amp", "Model", "Session", "TensorSpec", "compile", "convert_graph_def", "errors", "import_graphdef"]

# Each name is imported on first use, so that a program pays only for the parts that it needs.
_HOMES = {
    "Amp": "_amp",
    "Model": "_model",
    "Session": "_session",
    "TensorSpec": "_spec",
    "compile": "_compile",
    "convert_graph_def": "_convert",
    "import_graphdef": "_convert",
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
