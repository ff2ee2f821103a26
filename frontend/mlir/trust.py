"""Keeps a stranger's text to what a GraphDef could say, since lowering checks that and believes anything lower."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphkiln.frontend.mlir.file import MlirFile
from graphkiln.ir.core import Module
from graphkiln.ir.errors import PermissionDeniedError
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.text.printer import print_type
from graphkiln.ir.types import CONTROL, DType, TensorType, Type


def require_trust(module: Module, file: MlirFile, trust_ir: bool | None) -> None:
    """Unless `trust_ir` decides, lower text runs only where the caller sees that it is text: by name, or a str."""
    is_plainly_text = file.label == "<text>" or (file.path is not None and file.path.suffix.lower() == ".mlir")
    is_trusted = is_plainly_text if trust_ir is None else trust_ir
    if (file.saved or not is_trusted) and (found := next(_beyond_tensorflow(module), None)):
        raise PermissionDeniedError(
            f"{file.label}: {found} is not of the tf dialect, and such text can read and write any memory when it runs"
            + ("" if file.saved else "; if you trust it as a program, give trust_ir=True or GRAPHKILN_TRUST_IR=1")
        )


def _beyond_tensorflow(module: Module) -> Iterator[str]:
    for op in module.walk():
        if not op.name.startswith("tf.") and op.kind is not RETURN:
            yield op.name
    for op in module.walk():
        for item in (*op.attrs.values(), *(result.type for result in op.results)):
            yield from _foreign_types(item)
    for function in module.functions.values():
        yield from _foreign_types(tuple(argument.type for argument in function.arguments))


def _foreign_types(item: Any) -> Iterator[str]:
    if isinstance(item, tuple):
        yield from (found for inner in item for found in _foreign_types(inner))
    elif isinstance(item, DType):
        if not item.is_numeric and not item.name.startswith("!tf_type."):
            yield f"the type {item.name}"
    elif isinstance(item, TensorType) and item == item.erased():
        yield from _foreign_types(item.dtype)
    elif isinstance(item, Type) and item != CONTROL:
        yield f"the type {print_type(item)}"
