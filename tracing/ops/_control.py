"""Branches, loops and assertions. Outside a trace they are Python's own."""

from __future__ import annotations

import builtins
import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln._spec import TensorSpec, shapes_fit, type_of
from graphkiln._tracing import nest
from graphkiln._tracing.callees.parts import shared_captures, trace_part
from graphkiln._tracing.concrete import traced_results
from graphkiln._tracing.dispatch import apply, apply_all, as_tensor
from graphkiln._tracing.errors import misuse, user_location
from graphkiln._tracing.operands.common import Tensor, dtype_of, op
from graphkiln._tracing.scopes import current_trace, state
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.assembly import new_op
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import BOOL, I32
from graphkiln.ops import math
from graphkiln.ops._making import cast

__all__ = [
    "Assert", "case", "check_numerics", "cond", "control_dependencies", "executing_eagerly", "group", "no_op", "print",
    "switch_case", "while_loop",
]  # fmt: skip


def _predicate(value: Tensor, what: str) -> Tensor:
    flag = as_tensor(value)
    if flag.shape is not None and any(extent not in (1, None) for extent in flag.shape):
        raise misuse(f"{what} must be a scalar, got shape {flag.shape}; use gk.ops.reduce_all, or gk.ops.where")
    return (
        flag
        if (flag.shape, dtype_of(flag)) == ((), BOOL)
        else cast(apply("Reshape", flag, np.zeros(0, np.int32)), BOOL)
    )


def _require_callable(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise misuse(f"{name} must be a function, such as a lambda, got {type(function).__name__}")


def _branch(op_type: str, selector: Tensor, functions: Sequence[Callable[[], Any]], attrs: Callable[..., Any]) -> Any:
    trace = current_trace()
    parts, structures = zip(*(trace_part(function, "branch") for function in functions))
    types = [tuple(type_.dtype for type_ in part.result_types) for part in parts]
    for structure, found in zip(structures, types):
        if not nest.alike(structure, structures[0]):
            shown = " and ".join(map(nest.describe, (structures[0], structure)))
            raise misuse(f"the branches must return the same structure, got {shown}")
        if found != types[0]:
            shown = " and ".join(str([dtypes.python_name(dtype) for dtype in side]) for side in (types[0], found))
            raise misuse(f"the branches must return the same dtypes, got {shown}; use gk.ops.cast")
    inputs = [[trace.value_of(selector)], shared_captures(parts)]
    results = trace.add(new_op(op_type, inputs, {"Tout": types[0], **attrs(*map(trace.refer_to, parts))}))
    return nest.rebuild(structures[0], results)


def _at_once(function: Callable[..., Any], *args: Any) -> Any:
    return nest.map_leaves(lambda x: x if isinstance(x, list) else as_tensor(x), function(*args))


@op
def cond(pred: Tensor, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    """What one of two functions returns. Both are traced, and only the chosen one runs."""
    _require_callable(true_fn=true_fn, false_fn=false_fn)
    flag = _predicate(pred, "pred")
    if state.trace is None:
        return _at_once(true_fn if flag else false_fn)
    return _branch("If", flag, [true_fn, false_fn], lambda yes, no: {"then_branch": yes, "else_branch": no})


@op
def switch_case(branch_index: Tensor, branch_fns: Any, default: Callable[[], Any] | None = None) -> Any:
    """`branch_fns` is a list, a dict by index or a list of pairs. An index out of range picks `default` or the last."""
    items = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    by_index: dict[int, Any] = dict(enumerate(items)) if all(map(callable, items)) else dict(items)
    if not items or sorted(by_index) != list(range(len(items))):
        raise misuse(f"the branches must be numbered from 0 without gaps, got {sorted(by_index)}")
    functions = [*(by_index[index] for index in sorted(by_index)), *([default] if default else [])]
    index = cast(branch_index, I32)
    if state.trace is None:
        return _at_once(functions[int(index) if 0 <= int(index) < len(functions) else -1])
    return _branch("Case", index, functions, lambda *branches: {"branches": branches})


@op
def case(
    pred_fn_pairs: Sequence[tuple[Tensor, Callable[[], Any]]],
    default: Callable[[], Any] | None = None,
    exclusive: bool = False,
    strict: bool = False,
) -> Any:
    """The function of the first true predicate. If none is true and there is no default, that is an error."""
    flags = apply("Pack", [_predicate(flag, "a predicate") for flag, _ in pred_fn_pairs])
    if exclusive:
        Assert(math.less_equal(math.count_nonzero(flags), 1), ["more than one condition of an exclusive case is true"])
    if default is None:
        Assert(math.reduce_any(flags), ["no condition of a case without a default is true"])
    first = math.argmax(cast(apply("ConcatV2", [flags, [True]], 0), I32), output_type=I32)
    return switch_case(first, [function for _, function in pred_fn_pairs], default)


@op
def while_loop(
    cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, shape_invariants: Any = None,
    parallel_iterations: int = 10, back_prop: bool = True, swap_memory: bool = False, maximum_iterations: Tensor = None,
) -> Any:  # fmt: skip
    """`loop_vars = body(*loop_vars)` while `cond(*loop_vars)`. A shape may change only as `shape_invariants` allows."""
    _require_callable(cond=cond, body=body)
    if not isinstance(loop_vars, list | tuple):
        invariants = None if shape_invariants is None else [shape_invariants]
        options = {"back_prop": back_prop, "maximum_iterations": maximum_iterations}
        return while_loop(cond, lambda x: [body(x)], [loop_vars], invariants, **options)[0]
    leaves, structure = nest.flatten(loop_vars)
    initial: list[Tensor] = [x if isinstance(x, list) else as_tensor(x) for x in leaves]

    def step(values: Sequence[Tensor]) -> list[Tensor]:
        returned = body(*nest.rebuild(structure, values))
        following, found = nest.flatten(returned)
        if len(loop_vars) == 1 and not nest.alike(found, structure):
            following, found = nest.flatten([returned])
        if not nest.alike(found, structure):
            shown = f"{nest.describe(structure)}, got {nest.describe(found)}"
            raise misuse(f"the body must return the structure of loop_vars, {shown}")
        return [y if isinstance(y, list) else as_tensor(y, dtype_of(x)) for x, y in zip(values, following)]

    def test(values: Sequence[Tensor]) -> Tensor:
        return _predicate(cond(*nest.rebuild(structure, values)), "the result of cond")

    if state.trace is None:
        count = 0
        while (maximum_iterations is None or count < int(maximum_iterations)) and test(initial):
            initial, count = step(initial), count + 1
        return nest.rebuild(structure, initial)
    shapes = (
        [x.shape for x in initial] if shape_invariants is None else _invariants(structure, loop_vars, shape_invariants)
    )
    results = _traced_loop(test, step, initial, shapes, list(nest.paths(structure, "loop_vars")), maximum_iterations)
    if not back_prop:
        results = [apply("StopGradient", y) if y.dtype.kind in "fc" else y for y in results]
    return nest.rebuild(structure, results)


def _invariants(structure: nest.Structure, value: Any, given: Any) -> list[Any]:
    """A shape for each tensor of `value`."""
    if structure is None:
        return [given.shape if isinstance(given, TensorSpec) else TensorSpec(given).shape]
    if structure.kind in nest.COMPOSITES:
        return [x.shape and (None, *x.shape[1:]) for x in nest.flatten(value)[0]]
    own, others = (list((nest.split(item) or ((), ()))[1]) for item in (value, given))
    if len(own) != len(others):
        raise misuse(f"shape_invariants must have the structure of loop_vars, {nest.describe(structure)}")
    return [shape for triple in zip(structure.children, own, others) for shape in _invariants(*triple)]


def _traced_loop(
    test: Callable[..., Tensor], step: Callable[..., list[Tensor]], initial: Sequence[Tensor], shapes: Sequence[Any],
    names: Sequence[str], limit: Tensor,
) -> list[Tensor]:  # fmt: skip
    """The op carries a counter first, if there is a limit, and the captured values last."""
    trace, counter = current_trace(), [] if limit is None else [as_tensor(0)]
    limit = None if limit is None else cast(limit, I32)

    def kept(y: Tensor, x: Tensor, shape: Any, name: str) -> Tensor:
        if y._value.dtype != x._value.dtype:
            raise misuse(
                f"'{name}' enters the loop as {x.dtype}, but is {y.dtype} after one iteration; use gk.ops.cast"
            )
        if not shapes_fit(y.shape, shape):
            raise misuse(
                f"'{name}' must keep the shape {shape} in the loop, but has shape {y.shape}. To let it vary, give "
                "shape_invariants with None for each extent that does"
            )
        is_known = x._value.dtype == dtypes.VARIANT or TensorSpec(y.shape).is_subtype_of(TensorSpec(shape))
        return y if is_known else apply("EnsureShape", y, shape=shape)

    def condition(*values: Tensor) -> Tensor:
        flag = test(values[len(counter) :])
        return math.logical_and(values[0] < limit, flag) if counter else flag

    def advance(*values: Tensor) -> list[Tensor]:
        following = traced_results(step(values[len(counter) :]), "the body")[0]
        return [*(n + 1 for n in values[: len(counter)]), *map(kept, following, initial, shapes, names)]

    carried = [*counter, *map(kept, initial, initial, shapes, names)]
    types = [
        type_of(TensorSpec(shape, x._value.dtype)) if x._value.dtype != dtypes.VARIANT else x._value.tensor_type
        for x, shape in zip(carried, [*[()] * len(counter), *shapes])
    ]
    parts = [
        trace_part(function, role, types, carried)[0]
        for function, role in ((condition, "condition"), (advance, "body"))
    ]
    operands = [*map(trace.value_of, carried), *shared_captures(parts)]
    body = parts[1].function.body
    body.terminator.set_operands([*body.terminator.operands, *body.arguments[len(carried) :]])
    results = trace.add(
        new_op("While", [operands], {"cond": trace.refer_to(parts[0]), "body": trace.refer_to(parts[1])})
    )
    return results[len(counter) : len(carried)]


@op
def Assert(condition: Tensor, data: Sequence[Any], summarize: int | None = None) -> None:
    """Raise `InvalidArgumentError`, showing `data`, if the condition is false when the function runs."""
    flag = _predicate(condition, "the condition")
    if state.trace is not None:
        apply_all("Assert", flag, list(data) or [""], summarize=summarize)
    elif not flag:
        shown = (np.ravel(as_tensor(item))[: None if summarize == -1 else summarize or 3] for item in data)
        texts = (
            " ".join(x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in item) for item in shown
        )
        raise InvalidArgumentError(f"assertion failed: {' '.join(f'[{text}]' for text in texts)}", user_location())


def control_dependencies(control_inputs: Any) -> contextlib.AbstractContextManager[None]:
    """Assignments, assertions and other effects always happen, in program order, so there is nothing to add."""
    return contextlib.nullcontext()


@op
def group(*inputs: Any) -> None:
    """As with `control_dependencies`, there is nothing to add."""


@op
def no_op() -> None:
    """For a branch that does nothing."""


def executing_eagerly() -> bool:
    """Whether ops run at once, which they do outside a trace."""
    return state.trace is None


@op
def check_numerics(tensor: Tensor, message: str) -> Tensor:
    return apply("CheckNumerics", tensor, message=message)


@op
def print(*inputs: Any, output_stream: Any = None, summarize: int = 3, sep: str = " ", end: str = "\n") -> None:
    """Print each time the function runs, where Python's `print` does so only while it is traced."""
    tensors = [x for x in inputs if hasattr(x, "dtype")]
    mark = "{}" + "_" * builtins.max(
        (len(str(x)) for x in inputs if not hasattr(x, "dtype") and "{}" in str(x)), default=0
    )
    template = sep.join(mark if hasattr(x, "dtype") else str(x) for x in inputs)
    text = apply("StringFormat", tensors, template=template, placeholder=mark, summarize=summarize)
    apply_all("PrintV2", text, output_stream="stdout" if output_stream in (sys.stdout, "stdout") else "stderr", end=end)
