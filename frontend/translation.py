"""Imports a model to be looked at or rewritten rather than run: nothing need be fed, and nothing is dropped unasked."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from graphkiln._formats.data_types import ENUM_NUMBERS
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.kinds import TfOp
from graphkiln.frontend.mlir.file import MlirFile
from graphkiln.frontend.mlir.reader import load_mlir, parse_mlir
from graphkiln.frontend.names import canonical_name
from graphkiln.frontend.ports import Port, parse_extents
from graphkiln.frontend.readers import load_model
from graphkiln.frontend.selection import Selection
from graphkiln.frontend.source import ModelFile
from graphkiln.frontend.tensorflow.file import TensorFlowFile
from graphkiln.frontend.tensorflow.meta_graph import select_graph, select_signature, signatures
from graphkiln.frontend.tensorflow.reader import choose_entry
from graphkiln.frontend.tensorflow.restore import import_with_state
from graphkiln.ir import limits
from graphkiln.ir.core import Module
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError, UnknownError
from graphkiln.ir.types import TensorType


@dataclass
class Request:
    """What to import. `input_types` and `input_shapes` are spelled as for TensorFlow's converter."""

    inputs: Sequence[str] | None = None
    input_types: Sequence[str] = ()
    input_shapes: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    control_outputs: Sequence[str] = ()
    signature: str | None = None
    tags: Sequence[str] | None = None
    shapes: Mapping[str, Sequence[int | None] | None] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    init: Sequence[str] = ()
    weights: str | None = None
    custom_objects: Mapping[str, Any] = field(default_factory=dict)
    prune: bool = False


@limits.compiling()
def translate(file: ModelFile, request: Request) -> Module:
    """The raw import. A SavedModel's signatures are a function each, the default one `@main`, unless one is chosen."""
    shapes = {**_shapes(request), **request.shapes}
    keras_options = {"weights": request.weights, "custom_objects": request.custom_objects}
    file.check_options(Selection.of(**keras_options))
    if isinstance(file, MlirFile):
        if file.saved and (file.saved.variables or file.saved.files):
            warnings.warn(f"{file.label}: the text leaves out the file's saved variables and assets", stacklevel=2)
        choices = (request.signature, request.inputs, request.outputs)
        if choices == (None, None, None) and not shapes and not request.constants:
            return parse_mlir(file)
        return load_mlir(file, *choices, shapes, request.constants)[0]
    if not isinstance(file, TensorFlowFile):
        selection = Selection.of(
            inputs=request.inputs, outputs=request.outputs, shapes=shapes, constants=request.constants, **keras_options
        )
        return load_model(file, selection).module
    graph, meta = select_graph(file, request.tags)
    available = signatures(meta)
    chosen = select_signature(file, meta, request.signature, required=False)
    others = []
    if request.signature is None and request.inputs is None and request.outputs is None:
        chosen = chosen or next(iter(available.values()), None)
        others = [signature for signature in available.values() if signature != chosen]
    main = choose_entry(
        graph, chosen, request.inputs, request.outputs, shapes, request.constants, request.control_outputs
    )
    if request.input_types:
        main.inputs = list(map(_with_type, main.inputs, request.input_types))
    entries = [main]
    for signature in others:
        name = signature.name if signature.name not in ("main", "init") else f"{signature.name}_signature"
        entries.append(replace(choose_entry(graph, signature, None, None, {}, {}), name=name))
    prune = request.prune or chosen is not None
    module = import_with_state(file, graph, meta, entries, request.init, prune=prune, must_run=False)
    unregistered = {op.kind.op_type for op in module.walk() if isinstance(op.kind, TfOp) and op.kind.signature is None}
    if unregistered:
        listed = ", ".join(sorted(unregistered))
        warnings.warn(f"{file.label}: these op types are not registered, and are kept opaque: {listed}", stacklevel=3)
    return module


def _shapes(request: Request) -> dict[str, Sequence[int | None] | None]:
    names, types, shapes = request.inputs or (), request.input_types, request.input_shapes
    if types and len(types) != len(names):
        raise InvalidArgumentError(
            f"Length of input node array and data type doesn't match (#arrays {len(names)}, #data_types {len(types)})"
        )
    if shapes and len(shapes) != len(names):
        raise InvalidArgumentError(
            "Length of input node array and data shape doesn't match"
            f" (#arrays {len(names)}, #input_shapes {len(shapes)})"
        )
    seen = set()
    for name in names:
        if canonical_name(name) in seen:
            raise FailedPreconditionError(f"tensor {name} is repeated in the arrays flag")
        seen.add(canonical_name(name))
    return {} if shapes is None else dict(zip(names, map(parse_extents, shapes or [""] * len(names))))


def _with_type(port: Port, spelling: str) -> Port:
    if not spelling.strip():
        return port
    if spelling.strip() not in ENUM_NUMBERS:
        raise FailedPreconditionError(f"Invalid node type '{spelling}'")
    dtype = dtypes.from_enum_name(spelling.strip())
    if port.type.dtype not in (dtype, dtypes.UNKNOWN):
        raise UnknownError(f"the input {port.name} is {dtypes.enum_name(port.type.dtype)} in the graph, not {spelling}")
    return replace(port, type=TensorType(port.type.shape, dtype))
