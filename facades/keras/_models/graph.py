"""The calls of layers that lead from a functional model's inputs to its outputs."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from graphkiln._tracing.errors import misuse
from graphkiln.ir import limits
from graphkiln.keras._core.scopes import calling
from graphkiln.keras._core.structures import each, flat
from graphkiln.keras._core.symbolic import KerasTensor, Node
from graphkiln.keras._core.weighted import distinct


class Graph:
    """`inputs` and `outputs` are structures of tensors. Any tensor may be an input, and cuts off what is before it."""

    def __init__(self, inputs: Any, outputs: Any, losses: Sequence[KerasTensor] = ()) -> None:
        for role, tensors in (("inputs", inputs), ("outputs", outputs)):
            if not flat(tensors) or not all(isinstance(x, KerasTensor) and x._node for x in flat(tensors)):
                raise misuse(f"a model's {role} must come from gk.keras.Input and from layers, got {tensors!r:.200}")
        if len(distinct(flat(inputs))) < len(flat(inputs)):
            raise misuse("a model's inputs must all be different")
        self.inputs, self.outputs, self.losses = inputs, outputs, list(losses)
        self.all_nodes, met = self._walk([*flat(outputs), *losses])
        depths, needed = self._depths(), set(self._walk(flat(outputs))[0])
        self.nodes = sorted((node for node in depths if node in needed), key=lambda node: -depths[node])
        """In the order that Keras runs them in, which counts where one takes the mask off its input."""
        met.sort(key=lambda layer: -depths[layer])  # Keras's files give weights in this order, and not by name
        self.layers = distinct([*(x._node.layer for x in flat(inputs) if not x._node.inputs), *met])
        names = collections.Counter(layer.name for layer in self.layers)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise misuse(f"the name '{repeated[0]}' is used {names[repeated[0]]} times in the model")
        self.size: int = sum(getattr(getattr(node.layer, "_graph", None), "size", 1) for node in self.all_nodes)
        limits.check("nodes", self.size, "the model makes {} calls of layers")

    def _walk(self, wanted: Iterable[KerasTensor]) -> tuple[list[Node], list[Any]]:
        """Depth first: the nodes as they are finished, and the layers as they are met."""
        given = set(map(id, flat(self.inputs)))
        finished: list[Node] = []
        met: dict[Node, Any] = {}
        stack: list[tuple[Node | None, Any]] = [(None, iter(wanted))]
        while stack:
            node, rest = stack[-1]
            if (x := next(rest, None)) is None:
                stack.pop()
                finished += [node] if node else []
            elif id(x) not in given and x._node not in met:
                if not x._node.inputs:
                    raise misuse(f"the outputs depend on '{x.name}', which is not among the model's inputs")
                met[x._node] = x._node.layer
                stack.append((x._node, iter(x._node.inputs)))
        return finished, distinct(met.values())

    def _depths(self) -> dict[Any, int]:
        """How far each node, and each layer, is from the outputs."""
        depths: dict[Any, int] = collections.defaultdict(int)
        for node in reversed(self.all_nodes):
            depths[node.layer] = depth = max(depths[node], depths[node.layer])
            for x in node.inputs:
                depths[x._node] = max(depths[x._node], depth + 1)
        return depths

    def run(self, inputs: Sequence[Any]) -> Any:
        """In a trace: the outputs, given each of the inputs."""
        given = dict(zip(map(id, flat(self.inputs)), inputs, strict=True))
        values = dict(given)
        for node in self.nodes if calling.losses is None else distinct([*self.nodes, *self.all_nodes]):
            results = zip(map(id, node.outputs), node.run(lambda x: values[id(x)]))
            values.update((key, value) for key, value in results if key not in given)
        return each(self.outputs, lambda y: values[id(y)])


def names_of(tensors: Any) -> list[str]:
    """A dict's keys, or else their layers' names. A second from the same layer is `name_1`, as in Keras 2."""
    is_keyed = isinstance(tensors, dict) and all(isinstance(x, KerasTensor) for x in tensors.values())
    wanted = sorted(tensors) if is_keyed else [x.name for x in flat(tensors)]
    names: list[str] = []
    for name in wanted:
        others = (f"{name}_{n}" for n in range(1, 2 * len(wanted) + 1))
        names.append(name if name not in names else next(x for x in others if x not in names and x not in wanted))
    return names
