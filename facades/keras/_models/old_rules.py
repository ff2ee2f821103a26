"""Keras has changed what some layers do with masks. A saved layer that needs an old rule says so in its config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphkiln._tracing import nest
from graphkiln._tracing.trace import Trace
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Function, Value
from graphkiln.keras._core.scopes import calling
from graphkiln.keras._core.structures import flat


def forget_needless_rules(model: Any) -> None:
    """Keras 3 refuses such a config, so it says nothing if the latest rules give the very same computation."""
    marked = [layer for layer in model._all_layers() if getattr(layer, "_followed_old_rule", False)]
    if marked and _computation(model, keeps_old_rules=True) == _computation(model, keeps_old_rules=False):
        for layer in marked:
            layer._followed_old_rule = False


def _computation(model: Any, *, keeps_old_rules: bool) -> list[Any]:
    graph, trace = model._as_graph(), Trace("model")
    with trace.active(), calling.set(training=False, losses=None, keeps_old_rules=keeps_old_rules):
        results = graph.run([x._stand_in({}) for x in flat(graph.inputs)])
        traced = trace.finish(nest.flatten(results)[0])
    return _without_names(traced.function, traced.callees)


def _without_names(function: Function, callees: Mapping[str, Function]) -> list[Any]:
    """Each op, with the ops that it takes its operands from. Arguments are numbered as they are first used."""
    numbers: dict[Value, int] = {}

    def attribute(value: Any) -> Any:
        return _without_names(callees[value.name], callees) if isinstance(value, FunctionRef) else repr(value)

    return [
        (
            op.name,
            [numbers.setdefault(x, len(numbers)) for x in (*op.operands, *op.results)],
            *map(attribute, op.attrs.values()),
        )
        for op in function.body
    ]
