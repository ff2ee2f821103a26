"""Finds a model's layers among its primitives: the products that share their activations, and so their precision."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from graphkiln._precision.calibration import Observed
from graphkiln._precision.trials import PrepareTrial, Trial
from graphkiln.dialects.prim.movement import GATHER
from graphkiln.dialects.prim.precisions import FLOAT32, PRECISION, Precision
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.types import TensorType
from graphkiln.passes.prim.quantization.weights import obstacle
from graphkiln.passes.tf.auto_mixed_precision import NodeKey, mark_products
from graphkiln.passes.tf.precision.marking import Mark, unmark
from graphkiln.passes.tf.precision.painting import Policy


@dataclass(eq=False)
class Layer:
    nodes: list[NodeKey] = field(default_factory=list)
    products: dict[Operation, Observed] = field(default_factory=dict)
    """Or gathers. A node may have several, as a GRU cell does."""

    def was_reached(self) -> bool:
        return all(observed.results for observed in self.products.values())

    @property
    def reads_one_tensor(self) -> bool:
        """A node has one set of ranges, which could not serve the calls of a function from several places."""
        return len(self.products) == len(self.nodes)


class Option(NamedTuple):
    """One way to compute a layer."""

    precision: Precision
    ranges: Array | None
    cycles: float


Plan: TypeAlias = Mapping[Layer, Option]
"""A layer that it leaves out is float32."""


@dataclass
class Survey:
    trial: Trial
    lowered: Module
    """In float32. The layers' products are in its `main`."""
    layers: list[Layer]
    obstacles: dict[NodeKey, str]
    """Why other nodes can have no precision but float32."""
    unseen: list[NodeKey]
    """Nodes with no product here: they are folded away, or are lowered only once a call gives a rank."""


def survey(module: Module, policy: Policy, prepare: PrepareTrial, sample: list[Array]) -> Survey:
    """A `sample`, unless it is empty, gives the ranks that the model leaves open."""
    lowered = module.clone()
    keys = [decision.key for decision in mark_products(lowered, policy).decisions if decision.converted]
    mark_products(lowered, policy, {key: Mark(str(number), "") for number, key in enumerate(keys)})
    for argument, array in zip(lowered.main.arguments, sample):
        if argument.tensor_type.shape is None:
            argument.type = TensorType((DYNAMIC,) * array.ndim, argument.dtype)
    trial = prepare(lowered)
    trial.compiler.lower(lowered)
    products, obstacles = defaultdict[NodeKey, list[Operation]](list), dict[NodeKey, str]()
    for op in (op for op in lowered.main.body.walk() if PRECISION in op.attrs):
        key = keys[int(op.attrs[PRECISION][0])]
        if reason := obstacle(op):
            obstacles[key] = reason
        else:
            products[key].append(op)
    _drop_numbers(lowered, kept={op for ops in products.values() for op in ops})
    layers = defaultdict[Value | NodeKey, Layer](Layer)
    for key, ops in products.items():
        layer = layers[ops[0].operands[0] if len(ops) == 1 and ops[0].kind is not GATHER else key]
        layer.nodes.append(key)
        layer.products |= {op: Observed() for op in ops}
    unseen = [key for key in keys if key not in products and key not in obstacles]
    obstacles = {key: reason for key, reason in obstacles.items() if key not in products}
    return Survey(trial, lowered, list(layers.values()), obstacles, unseen)


def _drop_numbers(lowered: Module, kept: Collection[Operation]) -> None:
    """They stood for the nodes. The `kept` products still have a precision, by which `other_readers` tells them."""
    for op in lowered.walk():
        if op in kept:
            op.attrs = op.attrs | {PRECISION: (FLOAT32.name,)}
        elif PRECISION in op.attrs:
            del op.attrs[PRECISION]
    unmark(lowered.walk())
