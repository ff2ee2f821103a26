"""Copies of a lowered model that show its activations, or take each layer's precision as an argument."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from graphkiln._precision.calibration import Observed
from graphkiln._precision.layers import Layer, Option, Plan, Survey
from graphkiln._precision.trials import Arrays, Run
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.idioms import size_of, take
from graphkiln.dialects.prim.movement import GATHER
from graphkiln.dialects.prim.precisions import FLOAT32, PRECISION, Ranges
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Function, Module, Operation, Value
from graphkiln.ir.types import I32, TensorType
from graphkiln.passes.prim.quantization import activations
from graphkiln.passes.prim.quantize import levels_of, other_readers


def _copy_of(survey: Survey) -> tuple[Module, Callable[[Operation], Operation]]:
    """With the way from a layer's product to its copy."""
    values, main = dict[Value, Value](), survey.lowered.main
    copy = Function("main", main.body.clone(values), dict(main.attrs))
    others = {name: function.clone() for name, function in survey.lowered.functions.items() if function is not main}

    def copy_of(op: Operation) -> Operation:
        found = values[op.result].op
        assert found is not None
        return found

    return Module({"main": copy, **others}, dict(survey.lowered.attrs)), copy_of


def _before(op: Operation) -> PrimBuilder:
    assert op.parent is not None
    return PrimBuilder(op.parent, op, op.location)


def observing(survey: Survey) -> Callable[..., Arrays]:
    """The float32 model. Each call adds to the products' totals, and one with a `sample` number to their ranges."""
    (module, copy_of), trial, current = _copy_of(survey), survey.trial.on_cpu(), list[int]()

    def observe(observed: Observed, gives_ranges: bool, results: int, x: Array | None = None) -> None:
        observed.count(0 if x is None else x.size, int(results))
        if gives_ranges and current and x is not None:
            observed.measure(current[0], x)

    for layer in survey.layers:
        for position, (product, observed) in enumerate(layer.products.items()):
            gives_ranges = position == 0 and layer.reads_one_tensor
            b, token = _before(op := copy_of(product)), f"calibration {len(trial.compiler.py_funcs)}"
            trial.compiler.py_funcs[token] = functools.partial(observe, observed, gives_ranges)
            shown = () if op.kind is GATHER else op.operands[:1]
            b.host("py_func", [b.dims(size_of(op.result)), *shown], [], token=token, eager=False)
    run = trial.compile(module)

    def run_observed(*inputs: Array, sample: int | None) -> Arrays:
        current[:] = [] if sample is None else [sample]
        return run(*inputs)

    return run_observed


def switchable(survey: Survey, options: Mapping[Layer, Sequence[Option]]) -> Callable[[Plan], Run]:
    """One compilation that runs any plan of these options."""
    module, copy_of = _copy_of(survey)
    choices = module.main.body.add_argument(TensorType((len(options),), I32))
    for number, (layer, own) in enumerate(options.items()):
        copies = list(map(copy_of, layer.products))
        for position, option in enumerate(own):
            if option.precision.is_stored:
                _switch_readers(copies[0], option, choices, number, position)
        for op in copies:
            b = _before(op)
            # A stored precision computes the same product as the calibrated one does.
            products = [option.precision._replace(name="", is_stored=False) for option in own]
            distinct = dict(zip(products, own))
            branch_of = b.constant([*map(list(distinct).index, products), len(distinct)], I32)
            branches = [functools.partial(_product_in, b, op, option) for option in (*distinct.values(), None)]
            op.replace_with(b.case(b.gather(branch_of, take(b, choices, 0, number)), branches))
    run = survey.trial.on_cpu().compile(module)

    def choosing(chosen: Plan) -> Run:
        positions = [
            next((position for position, option in enumerate(own) if option is chosen.get(layer)), len(own))
            for layer, own in options.items()
        ]
        return functools.partial(run, last=[np.array(positions, np.int32)])

    return choosing


def _product_in(b: PrimBuilder, op: Operation, option: Option | None) -> list[Value]:
    """In a branch, a stored precision finds no other readers beside it."""
    precision, ranges = (option.precision, option.ranges) if option else (FLOAT32, None)
    attrs = op.attrs | {PRECISION: (precision.name,) if ranges is None else (precision.name, ranges)}
    return b.create(op.kind, op.operands, [op.result.type], attrs).results


def _switch_readers(product: Operation, option: Option, choices: Value, number: int, position: int) -> None:
    """Give the other readers of its activations their rounded form, if that option is chosen."""
    assert option.ranges is not None
    x, ranges = product.operands[0], Ranges(*option.ranges.astype(np.float64))
    levels = levels_of(product, option.precision, has_sign=bool(ranges.low.min() < 0))
    for reader in other_readers(x):
        b = _before(reader)
        rounded = activations.restored(b, activations.calibrated(b, x, ranges, levels))
        own = b.select(b.eq(take(b, choices, 0, number), position), rounded, x)
        reader.set_operands([own if operand is x else operand for operand in reader.operands])
