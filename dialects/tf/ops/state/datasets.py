"""tf.data. A dataset or an iterator is a scalar on the host, which calls compiled functions for its elements."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from graphkiln.dialects.prim import folding
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.datasets import KIND_OF, PARSERS, captures, input_ranges, spellings
from graphkiln.dialects.tf.declared_types import declare
from graphkiln.dialects.tf.example_parser import example_parser
from graphkiln.dialects.tf.kinds import data_results, op_type_of, resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.state.dataset_loops import declared_types, fetch_optional, needs_stage, stage
from graphkiln.dialects.tf.specialization import bind_arguments, constant_op
from graphkiln.ir.attributes import FunctionRef, PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.ir.types import STRING, DType, TensorType

_READ_AT_RUN_TIME = (
    "container", "shared_name", "devices", "drop_remainder", "log_warning", "preserve_cardinality",
    "rerandomize_each_iteration", "reshuffle_each_iteration", "stop_on_empty_dataset",
)  # fmt: skip


def _element_types(output_types: Sequence[DType], output_shapes: Sequence[PartialShape]) -> tuple[TensorType, ...]:
    if output_shapes and len(output_shapes) != len(output_types):
        raise InvalidArgumentError("`output_shapes` must be the same length as `output_types`")
    shapes = output_shapes or [PartialShape(None)] * len(output_types)
    return tuple(TensorType(shape.dims, dtype) for shape, dtype in zip(shapes, output_types))


def _function(b: TfBuilder, name: str, callee: FunctionRef, group: str, captured: Sequence[Value]) -> tuple[Any, ...]:
    """How the host calls a function. Captured constants move into it, where they are weights that can be packed."""
    function = b.module.function(callee.name)
    if name == "next_func":  # a multi-device iterator adds a capture that no argument takes, to keep itself alive
        state = b.module.function(b.op.attrs["init_func"].name).results
        captured = captured[: max(len(function.arguments) - len(state), 0)]
    first = len(function.arguments) - len(captured)
    if first < 0:
        raise InvalidArgumentError(f"the function '{callee.name}' cannot take {len(captured)} captured tensors")
    known = {i: array for i, value in enumerate(captured) if (array := folding.constant_value(value)) is not None}
    if known:
        function = b.module.add(bind_arguments(function, {first + i: constant_op(x) for i, x in known.items()}))
    taken = tuple(dtypes.element_of(argument.type) for argument in function.arguments)
    return FunctionRef(function.name), name, taken, group, tuple(i for i in range(len(captured)) if i not in known)


def _on_host(
    b: TfBuilder, kind: str, groups: Mapping[str, Sequence[Value]], functions: Sequence[tuple[str, FunctionRef, str]]
) -> list[Value]:
    attrs, operands = resolved_attrs(b.op), list(itertools.chain(*groups.values()))
    if needs_stage(operands):
        return stage(b, kind, groups)
    if b.infers_types:  # nothing will run, so the module gains no functions
        functions = ()
    calls = [_function(b, name, f, group, groups.get(group, ())) for name, f, group in functions]
    options = {name: attrs[name] for name in _READ_AT_RUN_TIME if name in attrs}
    if declared := attrs.get("output_types") or attrs.get("Toutput_types"):
        options["element_types"] = declare(_element_types(declared, attrs["output_shapes"]))
    return b.host(
        f"data.{kind}",
        operands,
        [TensorType((), dtypes.element_of(result.type)) for result in data_results(b.op)],
        inputs=tuple((name, len(group)) for name, group in groups.items()),
        callees=tuple(call[0] for call in calls),
        functions=tuple(call[1:] for call in calls),
        **options,
    )


@lowers(*KIND_OF)
def dataset_op(b: TfBuilder, *inputs: Value | list[Value]) -> list[Value]:
    groups = {name: x if isinstance(x, list) else [x] for name, x in zip(input_ranges(b.op), inputs)}
    functions = [(name, b.op.attrs[name], group) for name, group in captures(b.op)]
    return _on_host(b, KIND_OF[op_type_of(b.op)], groups, functions)


@lowers(*PARSERS)
def parse_examples(b: TfBuilder, dataset: Value, parallel_calls: Value, defaults: list[Value]) -> list[Value]:
    groups = {"input_dataset": [dataset], "other_arguments": defaults}
    if b.infers_types:
        return _on_host(b, "map", groups, [])
    parser = b.module.add(example_parser(resolved_attrs(b.op), b.location))
    return _on_host(b, "map", groups, [("f", FunctionRef(parser.name), "other_arguments")])


@lowers("IteratorGetNext", "IteratorGetNextSync", "MultiDeviceIteratorGetNextFromShard", kind="get_next")
@lowers("DatasetToSingleElement", kind="single_element")
def take_element(
    b: TfBuilder, *operands: Value, kind: str, output_types: Sequence[DType], output_shapes: Sequence[PartialShape]
) -> list[Value]:
    types = _element_types(output_types, output_shapes)
    return b.host(f"data.{kind}", operands, types, element_types=declare(types))


@lowers("IteratorGetNextAsOptional")
def next_optional(
    b: TfBuilder, iterator: Value, *, output_types: Sequence[DType], output_shapes: Sequence[PartialShape]
) -> Value:
    return fetch_optional(b, iterator, _element_types(output_types, output_shapes))


@lowers("InitializeTableFromDataset")
def fill_table(b: TfBuilder, table: Value, dataset: Value) -> None:
    declared = declared_types(dataset)
    if len(declared) != 2:
        raise UnimplementedError("a table needs a dataset that is made beside it, of pairs of a key and a value")
    columns = [TensorType((DYNAMIC,), type_.dtype) for type_ in declared]
    pairs = declare(TensorType((), type_.dtype) for type_ in declared)
    b.host("tables.load", [table, *b.host("data.all_elements", [dataset], columns, element_types=pairs)], [])


@lowers("WrapDatasetVariant", "UnwrapDatasetVariant")
def same_dataset(b: TfBuilder, dataset: Value) -> Value:
    return dataset


@lowers("RemoteCall")
def remote_call(b: TfBuilder, device: Value, arguments: list[Value], *, f: FunctionRef) -> list[Value]:
    """Every device's work is done here."""
    return b.call(f, arguments)


@lowers(*spellings("IteratorGetDevice"))
def device_of(b: TfBuilder, iterator: Value) -> Value:
    return b.constant(b"/job:localhost/replica:0/task:0/device:CPU:0", STRING)


@lowers("DeleteIterator", "DeleteMultiDeviceIterator", "DeleteMemoryCache")
@lowers("DeleteSeedGenerator", "DeleteRandomSeedGenerator")
def delete(b: TfBuilder, *operands: Value | list[Value]) -> None:
    """An anonymous resource goes when nothing refers to it."""
