"""Functions that are a part of a graph: a SavedModel's signatures, and what `prune` and `wrap_function` give."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphkiln._composites import assembled, composite_runs, flat_feeds
from graphkiln._formats.schema import Proto
from graphkiln._spec import TensorSpec, shape_of
from graphkiln._tracing import nest
from graphkiln._tracing.errors import misuse
from graphkiln.dialects.tf.tensors import read_shape, read_tensor
from graphkiln.frontend.names import TensorName
from graphkiln.frontend.tensorflow.file import GRAPH_DEF, TensorFlowFile
from graphkiln.frontend.tensorflow.graph_index import GraphIndex
from graphkiln.frontend.tensorflow.meta_graph import SignatureDef
from graphkiln.ir.types import TensorType
from graphkiln.tf._building import placeholder
from graphkiln.tf._dtypes import shown_spec
from graphkiln.tf._graph import Graph, Tensor
from graphkiln.tf._program import Call, Program


class Signature:
    """It takes its inputs by name, or the only one by position, and gives a dict."""

    def __init__(self, program: Program, graph: GraphIndex, tensors: SignatureDef, proto: Proto) -> None:
        def specs(names: Mapping[str, str], infos: Proto) -> dict[str, TensorSpec]:
            types = {key: graph.type_when_fed(graph.find_tensor(name, "Tensor")) for key, name in names.items()}
            for key, type_ in types.items():
                if type_.shape is None and key in infos and infos[key].tensor_shape.dim:
                    types[key] = TensorType(read_shape(infos[key].tensor_shape), type_.dtype)
            return {k: shown_spec(shape_of(t), t.dtype, str(TensorName.parse(names[k]))) for k, t in types.items()}

        self.name = tensors.name
        self._inputs, self._outputs = specs(tensors.inputs, proto.inputs), specs(tensors.outputs, proto.outputs)
        self.inputs, self.outputs = list(self._inputs.values()), list(self._outputs.values())
        self.structured_input_signature = (), _under_keys(self._inputs)
        self.structured_outputs = _under_keys(self._outputs)
        self.output_shapes = {key: spec.shape for key, spec in self._outputs.items()}
        self.output_dtypes = {key: spec.dtype for key, spec in self._outputs.items()}
        self._defaults = {key: read_tensor(value) for key, value in proto.defaults.items()}
        self._runs = composite_runs(keys := list(self._outputs))
        starts = [sum(len(run) or 1 for run in self._runs[:position]) for position in range(len(self._runs))]
        self._keys = [keys[start].rpartition(".")[0] if run else keys[start] for start, run in zip(starts, self._runs)]
        self._call = Call(program, self.inputs, self.outputs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if args or kwargs.keys() != self._inputs.keys():
            required = [key for key in self._inputs if key not in self._defaults] or list(self._inputs)
            by_position = dict(zip(required, args)) if len(required) == len(args) == 1 else {}
            given = self._defaults | flat_feeds(by_position | kwargs, list(self._inputs))
            if len(by_position.keys() - kwargs) < len(args) or given.keys() != self._inputs.keys():
                raise misuse(
                    f"the signature '{self.name}' takes the keyword arguments {list(self._inputs)}, got {list(kwargs)} "
                    f"and {len(args)} by position"
                )
            kwargs = given
        return dict(zip(self._keys, assembled(self._runs, self._call([kwargs[key] for key in self._inputs]))))

    def __repr__(self) -> str:
        return f"<signature {self.name}: {self.structured_input_signature[1]} -> {self.structured_outputs}>"


def _under_keys(specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    return {key: shown_spec(spec.shape, spec.dtype, key) for key, spec in specs.items()}


class Pruned:
    """It takes its feeds by position or by their nodes' names, and gives its fetches in their nesting."""

    def __init__(self, program: Program, graph: Graph, feeds: Any, fetches: Any) -> None:
        self._program, self.graph = program, graph
        self.inputs = [graph.as_graph_element(x) for x in nest.flatten(feeds)[0]]
        leaves, self._structure = nest.flatten(fetches)
        self.outputs = [graph.as_graph_element(x) for x in leaves]
        if wrong := [x for x in (*self.inputs, *self.outputs) if not isinstance(x, Tensor)]:
            raise misuse(f"feeds and fetches must be tensors of the graph, got {wrong[0]!r}")
        self.structured_outputs = nest.rebuild(self._structure, self.outputs)
        specs = ([TensorSpec(x.shape, x.dtype, x.name) for x in side] for side in (self.inputs, self.outputs))
        self._call = Call(program, next(specs), next(specs))

    def prune(self, feeds: Any, fetches: Any, name: str | None = None) -> Pruned:
        return Pruned(self._program, self.graph, feeds, fetches)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values, names = list(args), [x.op.name for x in self.inputs]
        if len(values) != len(names) and not kwargs:
            values = nest.flatten(args)[0]
        if len(values) > len(names) or kwargs.keys() != set(names[len(values) :]):
            raise misuse(f"the function takes {names}, got {list(kwargs)} and {len(values)} by position")
        return nest.rebuild(self._structure, self._call([*values, *(kwargs[name] for name in names[len(values) :])]))


def wrap_function(fn: Callable[..., Any], signature: Sequence[Any], name: str | None = None) -> Pruned:
    """Run `fn` with a new default graph, and with a placeholder for each spec."""
    with Graph().as_default() as graph:
        arguments = [placeholder(x.dtype, x.shape, x.name) if isinstance(x, TensorSpec) else x for x in signature]
        results = nest.map_leaves(lambda x: x if hasattr(x, "graph") else graph._tensor_of(x), fn(*arguments))
    file = TensorFlowFile("<GraphDef>", None, GRAPH_DEF, graph._def)
    program = Program(file, None, lambda: graph._def.SerializeToString(deterministic=True))
    return Pruned(program, graph, [x for x in arguments if isinstance(x, Tensor)], results)
