"""`graphkiln.gradients` and its kin. They only leave a request in the trace; `apply-transforms` answers it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from graphkiln._spec import element_type, shapes_fit
from graphkiln._tracing import nest, tape
from graphkiln._tracing.callees.parts import trace_part
from graphkiln._tracing.concrete import traced_results
from graphkiln._tracing.conversion import is_list_of_numbers
from graphkiln._tracing.dispatch import apply, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.function import Function, name_of
from graphkiln._tracing.scopes import current_trace, state
from graphkiln._tracing.signature import is_tensor
from graphkiln._tracing.trace import Tensor, Trace
from graphkiln._tracing.variable import Variable
from graphkiln.dialects.gk import CUSTOM_GRADIENT, GRADIENTS, is_differentiable
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.ir.core import Module, Operation, Value

_PASS_NO_GRADIENT = frozenset({"StopGradient", "ZerosLike", "OnesLike", "Floor", "Ceil", "Round", "Rint", "FloorDiv"})


def _is_inexact(x: Any) -> bool:
    return element_type(x.dtype).kind in "fc"


def _reached(ys: Iterable[Tensor], stops: Sequence[Tensor]) -> set[Value | int]:
    """The values that a gradient may reach, and the ids of such variables. A branch or a loop passes it all on."""
    stopped = {x._value for x in stops}
    reached: set[Value | int] = set()
    through_calls: dict[Value, list[int]] = {}
    pending: list[tuple[Trace, Value]] = [(y._trace, y._value) for y in ys]
    for trace, value in pending:
        if value in reached or not _carries_gradient(value):
            continue
        reached.add(value)
        if value in stopped:
            continue
        if isinstance(outer := trace.captured.get(value), Tensor):
            pending.append((outer._trace, outer._value))
        elif outer is not None:
            reached.add(id(outer))
        else:
            pending += ((trace, operand) for operand in _sources(value, trace._module, through_calls))
    return reached


def _carries_gradient(value: Value) -> bool:
    return is_differentiable(value.type) or value.dtype in (dtypes.VARIANT, dtypes.RESOURCE)


def _sources(value: Value, module: Module, through_calls: dict[Value, list[int]]) -> Sequence[Value]:
    """The operands that the gradient of `value` goes on to. `through_calls` has those of callees' results."""
    if (op := value.op) is None or op_type_of(op) in _PASS_NO_GRADIENT:
        return ()
    if op_type_of(op) != "StatefulPartitionedCall":
        return op.operands
    callee = module.functions[op.attrs["f"].name]
    if (result := callee.results[value.index]) not in through_calls:
        seen, pending = set(), [result]
        for inner in pending:
            if inner not in seen and _carries_gradient(inner):
                seen.add(inner)
                pending += _sources(inner, module, through_calls)
        through_calls[result] = [position for position, x in enumerate(callee.arguments) if x in seen]
    return [op.operands[position] for position in through_calls[result]]


def _request(
    ys: Sequence[Tensor], seeds: Sequence[Any], xs: Sequence[Any], stops: Sequence[Tensor], since: Tensor
) -> list[Tensor | None]:
    trace = current_trace()
    for x in (*xs, *stops):
        if not isinstance(x, Tensor | Variable):
            raise misuse(
                f"a gradient is taken with respect to traced tensors and variables, got {type(x).__name__}. "
                "Pass it to the function as an array, or make it a tensor with gk.ops.constant before it is used"
            )
        if isinstance(x, Tensor) and is_differentiable(x._value.type):
            trace.value_of(x)  # which fails if it has leaked
            x._trace.watch(x)
    pairs = [(y, _seed(y, seed)) for y, seed in zip(ys, seeds) if _is_inexact(y)]
    reached = _reached((y for y, _ in pairs), stops)
    wanted = {id(x): x for x in xs if _is_inexact(x) and (x._value if isinstance(x, Tensor) else id(x)) in reached}
    if not wanted:
        return [None] * len(xs)
    sources = list(map(as_tensor, wanted.values()))
    operands = [*(y for y, _ in pairs), *(seed for _, seed in pairs), *sources, *filter(_is_inexact, stops), since]
    attrs = {
        "ys": len(pairs),
        "variables": tuple(x._key.name if isinstance(x, Variable) else "" for x in wanted.values()),
    }
    op = Operation(GRADIENTS, list(map(trace.value_of, operands)), [x._value.type for x in sources], attrs)
    found = dict(zip(wanted, trace.add(op)))
    return [found.get(id(x)) for x in xs]


def _seed(y: Tensor, given: Any) -> Any:
    if given is None:
        if y.dtype.kind == "c":
            raise misuse("the gradient of a complex tensor needs grad_ys; or take that of its real part or its abs")
        return apply("OnesLike", y)
    seed = as_tensor(given, element_type(y.dtype))
    if seed.dtype != y.dtype or not shapes_fit(seed.shape, y.shape):
        raise misuse(f"grad_ys must be like ys, {y.dtype} of shape {y.shape}, got {seed.dtype} of shape {seed.shape}")
    return seed


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str | None = None,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: str = "none",
) -> Any:
    """Inside a traced function, the gradient of the sum of `ys` with respect to each tensor or variable of `xs`.

    They come in the structure of `xs`, or in a list if that is a single tensor.
    grad_ys: a weight for each element of `ys`.
    stop_gradients: tensors that count as constants.
    unconnected_gradients: what an `x` gets that `ys` do not depend on, "none" or "zero".
    name, gate_gradients, aggregation_method: taken for TensorFlow's sake.
    """
    if state.trace is None:
        raise misuse("gk.gradients works inside a gk.function. Outside one, use gk.value_and_grad(f)(x)")
    policy = str(getattr(unconnected_gradients, "value", unconnected_gradients)).lower()
    if policy not in ("none", "zero"):
        raise misuse(f"unconnected_gradients must be 'none' or 'zero', got {unconnected_gradients!r}")
    outputs, (sources, structure) = traced_results(ys, "ys")[0], nest.flatten(xs)
    seeds = [None] * len(outputs) if grad_ys is None else [grad_ys]
    if isinstance(grad_ys, list | tuple) and (
        len(outputs) > 1 or isinstance(ys, list | tuple) or (len(grad_ys) == 1 and is_tensor(grad_ys[0]))
    ):
        seeds = list(grad_ys)
    elif isinstance(grad_ys, dict):
        seeds = nest.flatten(grad_ys)[0]
    if len(seeds) != len(outputs):
        raise misuse(f"there are {len(outputs)} ys but {len(seeds)} grad_ys")
    found = _request(outputs, seeds, sources, nest.flatten(stop_gradients)[0], state.trace.owner.start())
    filled = [apply("ZerosLike", x) if dx is None and policy == "zero" else dx for x, dx in zip(sources, found)]
    return filled if structure is None else nest.rebuild(structure, filled)


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives what `fun` does, and the gradient of its sum with respect to some of its arguments.

    argnums: the position of that argument, which may be a structure of tensors and variables; or several positions.
    has_aux: `fun` returns a pair, of which only the first is differentiated.
    """
    positions = (argnums,) if isinstance(argnums, int) else tuple(argnums)

    def with_tensors(args: Sequence[Any], convert: Callable[[Any], Any]) -> list[Any]:
        if not all(-len(args) <= position < len(args) for position in positions):
            raise misuse(f"argnums is {argnums}, but {name_of(fun)} is given {len(args)} arguments by position")
        chosen = {position % len(args) for position in positions}
        return [
            nest.map_leaves(lambda x: x if isinstance(x, Variable) else convert(x), item) if i in chosen else item
            for i, item in enumerate(args)
        ]

    def traced(*args: Any, **kwargs: Any) -> Any:
        since = current_trace().mark()
        own = with_tensors(args, lambda x: apply("Identity", x))  # other uses of the same tensor do not count
        returned = fun(*own, **kwargs)
        if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise misuse(f"with has_aux, {name_of(fun)} must return a pair of its value and anything else")
        ys = traced_results(returned[0] if has_aux else returned, name_of(fun))[0]
        sources, structure = nest.flatten(
            own[argnums] if isinstance(argnums, int) else tuple(own[i] for i in positions)
        )
        if not any(map(_is_inexact, sources)) or not any(map(_is_inexact, ys)):
            raise misuse("only floats and complex numbers have gradients; write 3.0 for 3, or use gk.ops.cast")
        found = _request(ys, [None] * len(ys), sources, (), since)
        filled = (apply("ZerosLike", x) if dx is None and _is_inexact(x) else dx for x, dx in zip(sources, found))
        return returned, nest.rebuild(structure, filled)

    traced.__name__ = name_of(fun)
    compiled = Function(traced)

    def call(*args: Any, **kwargs: Any) -> Any:
        return (
            traced(*args, **kwargs) if state.trace is not None else compiled(*with_tensors(args, as_tensor), **kwargs)
        )

    return functools.update_wrapper(call, fun, updated=())


def stop_gradient(input: Any, name: str | None = None) -> Any:
    """The same values, which count as constants in a gradient."""
    if is_list_of_numbers(input):
        return apply("StopGradient", input)
    return nest.map_leaves(lambda x: apply("StopGradient", x), input)


def custom_gradient(f: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Decorator for a function that returns its result and `grad`, which takes the place of its derivative.

    `grad(*upstream)` gives a gradient, or None, for each tensor among the positional arguments. If the function uses
    variables, `grad` must take `variables=` too, and return a pair of those gradients and a list of the variables'.
    """
    if f is None:
        return custom_gradient

    @functools.wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = nest.flatten(args)
        if state.trace is None:
            is_recorded = any(isinstance(x, tape.Recorded) for x in leaves)
            return (
                compiled(*args, **kwargs) if is_recorded else f(*nest.map_leaves(_tensor_if_number, args), **kwargs)[0]
            )
        trace = state.trace
        leaves = list(map(_tensor_if_number, leaves))
        inputs, last = [x for x in leaves if isinstance(x, Tensor)], trace.region.last
        returned, grad = f(*nest.rebuild(structure, leaves), **kwargs)
        outputs, result_structure = traced_results(returned, name_of(f))
        variables = _variables_since(trace, last, outputs)
        targets = [*inputs, *map(as_tensor, variables)]
        return nest.rebuild(result_structure, _with_gradient(outputs, targets, variables, grad))

    compiled = Function(call)
    return call


def _tensor_if_number(x: Any) -> Any:
    return as_tensor(x) if isinstance(x, int | float | complex | np.ndarray | np.generic | Variable) else x


def _variables_since(trace: Trace, last: Operation | None, outputs: Sequence[Tensor]) -> list[Variable]:
    """The trainable ones that the ops after `last` take, and that `outputs` depend on."""
    op, used = trace.region.first if last is None else last.next, dict[int, Variable]()
    while op is not None:
        used.update((id(x), x) for value in op.operands if isinstance(x := trace.captured.get(value), Variable))
        op = op.next
    reached = _reached(outputs, ()) if used else set()
    return [x for key, x in used.items() if x.trainable and _is_inexact(x) and key in reached]


def _with_gradient(
    outputs: Sequence[Tensor], targets: Sequence[Tensor], variables: Sequence[Variable], grad: Callable[..., Any]
) -> list[Tensor]:
    returned: list[int] = []
    count = len(targets) - len(variables)

    def backward(*upstream: Tensor) -> list[Any]:
        parameters = inspect.signature(grad).parameters
        takes_variables = "variables" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        if variables and not takes_variables:
            raise misuse("the function uses variables, so its custom gradient must take the keyword `variables`")
        found = grad(*upstream, variables=list(variables)) if variables else grad(*upstream)
        of_inputs, of_variables = found if variables else (found, [])
        flat = [*_with_nones(of_inputs), *_with_nones(of_variables)] if count else _with_nones(of_variables)
        if len(flat) != len(targets):
            raise misuse(
                f"the custom gradient must give {len(targets)} gradients, one for each tensor, got {len(flat)}"
            )
        returned.extend(i for i, dx in enumerate(flat) if dx is not None and _is_inexact(targets[i]))
        return [_seed(targets[i], flat[i]) for i in returned]

    trace = current_trace()
    part, _ = trace_part(backward, "custom gradient", [y._value.tensor_type for y in outputs])
    body = part.function.body
    upstream, captured = body.arguments[: len(outputs)], body.arguments[len(outputs) :]
    body.arguments = [*(Value(x._value.type) for x in (*outputs, *targets)), *captured, *upstream]
    for index, argument in enumerate(body.arguments):
        argument.index = index
    attrs = {"backward": trace.refer_to(part), "targets": len(targets), "returned": tuple(returned)}
    operands = [trace.value_of(x) for x in (*outputs, *targets, *part.captures)]
    return trace.add(Operation(CUSTOM_GRADIENT, operands, [y._value.type for y in outputs], attrs))


def _with_nones(item: Any) -> list[Any]:
    parts = None if item is None else nest.split(item, composites=True)
    return [item] if parts is None else [leaf for child in parts[1] for leaf in _with_nones(child)]
