"""`XlaCallModule`, which holds a program in StableHLO, and the calls, branches and loops of that program."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial

from graphkiln._formats.stablehlo import TOKEN, Block, Name, Op, read_functions
from graphkiln.dialects.prim.folding import constant_value
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import shapes_of
from graphkiln.dialects.tf.ops.control import loop_over
from graphkiln.dialects.tf.ops.xla.rules import RULES, Computation, stablehlo
from graphkiln.ir import limits
from graphkiln.ir.attributes import PartialShape, text_to_bytes
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import DTYPES, I32, DType


def _functions_in(module: str) -> dict[str, Block]:
    """With their calls checked, so that following those is sure to end."""
    functions, known = read_functions(text_to_bytes(module)), dict[str, tuple[int, int]]()

    def measure_function(name: str, path: tuple[str, ...]) -> tuple[int, int]:
        require(name in functions, f"the StableHLO module has no function '{name}'")
        if name in path:
            raise UnimplementedError(f"the function '{name}' calls itself; recursion is not supported")
        return known.get(name) or known.setdefault(name, measure(functions[name], (*path, name)))

    def measure(block: Block, path: tuple[str, ...]) -> tuple[int, int]:
        """Its ops with the calls expanded, and how deep those go."""
        limits.check("nesting", len(path), "calls, loops and branches are {} deep")
        nodes, depth = len(block.ops), 0
        for op in block.ops:
            called = filter(None, [_callee(op), *op.attrs.get("called_computations", ())])
            inner = [measure_function(name, path) for name in called] + [measure(x, (*path, "")) for x in op.regions]
            nodes += sum(count for count, _ in inner) * (2 if op.name == "while" else 1)
            depth = max([depth, *(levels for _, levels in inner)])
        limits.check("nesting", depth + 1, "calls, loops and branches are {} deep")
        limits.check("nodes", nodes, "with its calls expanded, the StableHLO module has at least {} ops")
        return nodes, depth + 1

    measure_function("main", ())
    return functions


@lowers("XlaCallModule")
def call_module(
    b: TfBuilder, operands: list[Value],
    *, module: str, platforms: Sequence[str], dim_args_spec: Sequence[str], Tout: Sequence[DType],
) -> list[Value]:  # fmt: skip
    """`main` may first take the platform's number and, in early versions, extents. TensorFlow passes no tokens."""
    functions = _functions_in(module)
    main = functions["main"]
    leading = [b.dims(platforms.index("CPU") if "CPU" in platforms else 0)] if len(platforms) > 1 else []
    for spec in dim_args_spec:
        extents = {f"{i}.{axis}": extent for i, x in enumerate(operands) for axis, extent in enumerate(x.shape)}
        require(spec in extents, f"dim_args_spec has '{spec}', which is no axis of an argument")
        leading.append(b.dims(extents[spec]))
    tensors = [name for name in main.arguments if name.element != TOKEN]
    count = len(tensors) - len(leading)
    require(count == len(operands), f"the StableHLO module takes {count} arguments, got {len(operands)}")
    given = dict(zip(tensors, [*(b.cast(x, DTYPES.get(n.element, I32)) for x, n in zip(leading, tensors)), *operands]))
    results = _Program(b, functions).call("main", [given.get(name) or token(b) for name in main.arguments])
    results = [x for x, name in zip(results, main.results) if name.element != TOKEN]
    found = ", ".join(x.dtype.name for x in results)
    require([x.dtype for x in results] == list(Tout), f"the StableHLO module gives {found}, which Tout does not say")
    return results


@shapes_of("XlaCallModule")
def _declared_shapes(b: TfBuilder, operands: list[Value], *, Sout: Sequence[PartialShape]) -> Sequence[PartialShape]:
    return Sout


class _Program:
    def __init__(self, b: TfBuilder, functions: Mapping[str, Block]) -> None:
        self._b, self._functions = b, functions

    def call(self, name: str, arguments: Sequence[Value]) -> list[Value]:
        return self._run(self._functions[name], {}, arguments)

    def _run(self, block: Block, values: dict[Name, Value], arguments: Sequence[Value]) -> list[Value]:
        values.update(zip(block.arguments, map(self._as_declared, arguments, block.arguments)))
        for op in block.ops:
            results = self._lower(op, [values[name] for name in op.operands], values)
            require(len(results) == len(op.results), f"{op.name} has {len(results)} results, not {len(op.results)}")
            values.update(zip(op.results, map(self._as_declared, results, op.results)))
        return [values[name] for name in block.results]

    def _as_declared(self, x: Value, name: Name) -> Value:
        require(name.element in (x.dtype.name, TOKEN), f"the StableHLO module expects {name.element}, got {x.dtype}")
        if name.shape is None:
            return x
        return self._b.with_plain_shape(self._b.require_shape(x, [DYNAMIC if n is None else n for n in name.shape]))

    def _lower(self, op: Op, operands: list[Value], values: dict[Name, Value]) -> list[Value]:
        if _lacking(op):
            found = {what for function in self._functions.values() for op in function.walk() for what in _lacking(op)}
            raise UnimplementedError(
                f"the model uses StableHLO that graphkiln does not support: {', '.join(sorted(found))}"
            )
        if callee := _callee(op):
            return self.call(callee, operands)
        regions = [partial(self._run, region, values) for region in op.regions]
        regions += [partial(self.call, name) for name in op.attrs.get("called_computations", ())]
        attrs = {**op.attrs, "regions": regions, "shapes": [name.shape for name in op.results]}
        if op.results:
            attrs |= {"dtype": DTYPES.get(op.results[-1].element), "shape": op.results[-1].shape}
        if op.name == "while":
            attrs["carried"] = [i for i, j in enumerate(_sources(self._functions, op.regions[1])) if i != j]
        return RULES[op.name].apply(self._b, operands, attrs)


def _sources(functions: Mapping[str, Block], block: Block) -> list[int | None]:
    """For each result of the block, the argument that it always is, if any."""
    known: dict[Name, int | None] = {name: i for i, name in enumerate(block.arguments)}
    for op in block.ops:
        inner: list[int | None] = []
        if op.name == "while":
            inner = [j if i == j else None for i, j in enumerate(_sources(functions, op.regions[1]))]
        elif callee := op.attrs.get("callee"):
            inner = _sources(functions, functions[callee])
        known |= {name: known.get(op.operands[j]) for name, j in zip(op.results, inner) if j is not None}
    return [known.get(name) for name in block.results]


def forwarded_operand(call: Operation, result: int) -> int | None:
    """Which operand of an `XlaCallModule` is always its result number `result`, if any is."""
    main = (functions := _functions_in(call.attrs["module"]))["main"]
    tensors = [i for i, name in enumerate(main.arguments) if name.element != TOKEN]
    positions: dict[int | None, int] = dict(zip(reversed(tensors), reversed(range(len(call.operands)))))
    sources = [i for i, name in zip(_sources(functions, main), main.results) if name.element != TOKEN]
    return positions.get(sources[result]) if result < len(sources) else None


def _callee(op: Op) -> str | None:
    """A composite is a call of its decomposition, unless a primitive does the same for real numbers."""
    is_known = op.name in RULES and not any(name.element.startswith("complex") for name in op.operands)
    return op.attrs.get("callee", None if is_known else op.attrs.get("decomposition"))


def _lacking(op: Op) -> list[str]:
    types = [f"the type {name.element}" for name in op.results if name.element not in DTYPES and name.element != TOKEN]
    return types if op.name in RULES or _callee(op) else [op.name]


@stablehlo("create_token", "after_all")
def token(b: TfBuilder, *earlier: Value) -> Value:
    """Ops are built in their order, so a token need carry nothing."""
    return b.constant(False)


@stablehlo("while")
def while_(b: TfBuilder, *initial: Value, regions: Sequence[Computation], carried: Sequence[int]) -> list[Value]:
    return loop_over(b, initial, carried, *regions)


@stablehlo("case")
def case(b: TfBuilder, index: Value, *, regions: Sequence[Computation]) -> list[Value]:
    if (known := constant_value(index)) is not None:  # other platforms may use calls that we lack
        return regions[int(known) if 0 <= known < len(regions) else -1](())
    return b.case(index, [partial(region, ()) for region in regions])


@stablehlo("if")
def if_(b: TfBuilder, condition: Value, *, regions: Sequence[Computation]) -> list[Value]:
    return case(b, b.cast(condition, I32), regions=regions[::-1])


@stablehlo("@shape_assertion")
def shape_assertion(b: TfBuilder, holds: Value, *shown: Value, error_message: str) -> None:
    """The message has `{0}` where it shows the first further operand."""
    parts = re.split(r"\{(\d\d?)\}", error_message)
    message = [b.as_dim(shown[int(x)]) if i % 2 and int(x) < len(shown) else x for i, x in enumerate(parts)]
    b.require_zero(1 - b.as_dim(holds), *message)


@lowers("XlaSharding", "XlaOptimizationBarrier")
@stablehlo("optimization_barrier", "@Sharding", "@LayoutConstraint", "@annotate_device_placement")
@stablehlo("sdy.sharding_constraint", "sdy.reshard", "@xla.sdy.FuncResultSharding")
def hint(b: TfBuilder, *operands: Value) -> Sequence[Value]:
    return operands
