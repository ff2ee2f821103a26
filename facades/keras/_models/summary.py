"""The table that `Model.summary` prints."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphkiln.keras._core.structures import each, flat
from graphkiln.keras._core.weighted import distinct
from graphkiln.keras._models.network import Network


def summary_of(model: Network, expands: bool) -> str:
    model._as_graph()
    is_chain = not model._is_functional
    rows = [("Layer (type)", "Output shape", "Parameters", "Connected to"), *_rows(model, expands, "")]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    lines = [
        f"{name:{widths[0]}}  {shape:{widths[1]}}  {count:>{widths[2]}}  {'' if is_chain else sources}".rstrip()
        for name, shape, count, sources in rows
    ]
    rule = "-" * max(map(len, lines))
    kinds = {"Total": model.weights, "Trainable": model.trainable_weights, "Non-trainable": model.non_trainable_weights}
    totals = [f"{kind} params: {_count(weights)}" for kind, weights in kinds.items()]
    return "\n".join([f'Model: "{model.name}"', lines[0], rule, *lines[1:], rule, *totals])


def _rows(model: Network, expands: bool, indent: str) -> Iterator[tuple[str, str, str, str]]:
    calls = model._graph.all_nodes if model._graph else []
    for layer in model.layers:
        nodes = [node for node in calls if node.layer is layer] or layer._nodes[:1]
        shapes = {str(each(node.result, lambda y: y.shape)) for node in nodes}
        sources = ", ".join(x.name for x in distinct(x for node in nodes for x in flat(node.inputs)))
        shape = shapes.pop() if len(shapes) == 1 else "multiple" if shapes else "?"
        yield f"{indent}{layer.name} ({layer._stored_name()})", shape, _count(layer.weights), sources
        if expands and isinstance(layer, Network):
            yield from _rows(layer, expands, indent + "  ")


def _count(weights: list[Any]) -> str:
    return f"{sum(weight.shape.num_elements() for weight in weights):,}"
