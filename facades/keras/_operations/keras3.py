"""Puts `keras.ops` together: its functions by name, a `KerasTensor`'s operators, and the nodes in Keras 3's files."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from graphkiln.keras._core.configured import from_plain
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.lookup import custom, missing
from graphkiln.keras._core.scopes import reading
from graphkiln.keras._core.symbolic import KerasTensor
from graphkiln.keras._operations import images, networks  # noqa: F401  # they fill the table
from graphkiln.keras._operations.table import DEFINITIONS, Definition, Operation

_NAMES = {
    "BatchNorm": "batch_normalization", "LayerNorm": "layer_normalization", "RMSNorm": "rms_normalization",
    "RGBToHSV": "rgb_to_hsv", "HSVToRGB": "hsv_to_rgb",
}  # fmt: skip
"""Of the functions that are not simply named after their classes."""
_ALIASES = {"swish": "Silu", "hard_swish": "HardSilu", "conj": "Conjugate"}

for _kind, _name in _NAMES.items():
    DEFINITIONS[_kind].__name__ = _name
FUNCTIONS = {definition.__name__: definition for definition in DEFINITIONS.values()}
FUNCTIONS |= {name: DEFINITIONS[kind] for name, kind in _ALIASES.items()}


def _operation_of(entry: Mapping[str, Any]) -> Layer | None:
    """An HDF5 file names no modules. There an op differs from the layer of the same name in not being `trainable`."""
    kind, config = entry.get("class_name"), entry.get("config")
    if not isinstance(kind, str) or not isinstance(config, Mapping):
        return None
    home = re.fullmatch(r"keras(?:\.src)?\.ops(?:\.(\w+))?", str(entry.get("module")))
    if home is None:
        is_unnamed = "module" not in entry and "trainable" not in config and (reading.version or ()) >= (3,)
        if not is_unnamed or (kind in Layer._builtin and kind not in DEFINITIONS):
            return None
    supplied = custom(kind) if home is None or kind not in DEFINITIONS else None
    if isinstance(supplied, type):
        return None
    options = {key: value for key, value in from_plain(dict(config)).items() if key != "name"}
    name = entry.get("name") or config.get("name")
    if supplied is not None:
        return _Supplied(Definition((home and home[1]) or "numpy", kind, supplied), options, name)
    if kind not in DEFINITIONS:
        raise missing({kind: "an op of keras.ops" if home else "a custom layer or op"})
    if isinstance(options.get("dtype"), Mapping):  # some releases give every op a policy
        options["dtype"] = options["dtype"]["config"]["name"]
    if "dtype" not in DEFINITIONS[kind].__signature__.parameters:
        options.pop("dtype", None)
    return Operation(DEFINITIONS[kind], options, name)


class _Supplied(Operation, listed=False):
    """The user's function gets the node's arguments, and its config as keywords."""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        return self._definition.function(*args, **self._config | kwargs)


def _operator(kind: str, is_reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: DEFINITIONS[kind](*operands[:: -1 if is_reflected else 1])


_ARITHMETIC = {
    "add": "Add", "sub": "Subtract", "mul": "Multiply", "truediv": "TrueDivide", "floordiv": "FloorDivide",
    "mod": "Mod", "pow": "Power", "matmul": "Matmul", "and": "LogicalAnd", "or": "LogicalOr", "xor": "LogicalXor",
}  # fmt: skip
_OTHER_OPERATORS = {
    "lt": "Less", "le": "LessEqual", "gt": "Greater", "ge": "GreaterEqual", "neg": "Negative", "abs": "Absolute",
    "invert": "LogicalNot", "getitem": "GetItem",
}  # fmt: skip

for _method, _kind in (_ARITHMETIC | _OTHER_OPERATORS).items():
    setattr(KerasTensor, f"__{_method}__", _operator(_kind))
for _method, _kind in _ARITHMETIC.items():
    setattr(KerasTensor, f"__r{_method}__", _operator(_kind, is_reflected=True))
Layer._operation_of = staticmethod(_operation_of)
