"""`tf.saved_model.load`: the objects of a SavedModel, each made when it is first asked for."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from graphkiln._formats.schema import Proto
from graphkiln._spec import TensorSpec, element_type, shapes_fit
from graphkiln._tracing.conversion import as_array
from graphkiln._tracing.dispatch import as_tensor
from graphkiln._tracing.eager_tensor import eager_tensors
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.operators import Overloaded
from graphkiln._tracing.scopes import state
from graphkiln.dialects.tf.tensors import read_tensor
from graphkiln.frontend.names import near_names
from graphkiln.frontend.tensorflow.graph_index import GraphIndex
from graphkiln.frontend.tensorflow.meta_graph import _variable_defs, asset_place, signatures
from graphkiln.frontend.tensorflow.object_graph import children_of, saved_object, tensors_of_objects
from graphkiln.ir.errors import DataLossError, FailedPreconditionError, UnimplementedError
from graphkiln.tf._dtypes import DType
from graphkiln.tf._functions import for_scripts, give_eager_results
from graphkiln.tf._graph import Graph
from graphkiln.tf._held_files import HeldFiles
from graphkiln.tf._meta_graphs import import_meta, variable_key
from graphkiln.tf._program import Program, read_saved_model
from graphkiln.tf._restored import RestoredFunction, shape_in
from graphkiln.tf._signatures import Pruned, Signature


def load(
    export_dir: str | os.PathLike[str], tags: Iterable[str] | None = None, options: Any = None, **more: Any
) -> Any:
    """`more` are options that both `gk.compile` and `gk.Session` take, such as `target` and `allow_read`."""
    tags = tags if tags is None or isinstance(tags, str) else list(tags)
    file, meta = read_saved_model(export_dir, tags)
    assert file.path is not None
    files = HeldFiles(file.path)
    objects = _Objects(Program(file, meta, files.path, tags=tags, **more), meta, files)
    root = objects.get(0, "the model") if meta.object_graph_def.nodes else _OfGraph(objects, {})
    vars(root).update(signatures=_Signatures(objects), tensorflow_version=meta.meta_info_def.tensorflow_version)
    return root


class _Objects:
    def __init__(self, program: Program, meta: Proto, files: HeldFiles) -> None:
        self.program, self.meta, self.graph, self._files = program, meta, GraphIndex(meta.graph_def), files
        self._made: dict[int, Any] = {}

    def get(self, number: int, name: str) -> Any:
        if number not in self._made:
            try:
                self._made[number] = self._make(number, saved_object(self.meta, number), name)
            except (TypeError, ValueError, AttributeError, LookupError, RecursionError) as error:
                raise DataLossError(f"the SavedModel's description of '{name}' cannot be read: {error}") from error
        return self._made[number]

    @functools.cached_property
    def _tensors(self) -> dict[int, str]:
        return tensors_of_objects(self.meta)

    def node(self, tensor: str) -> Proto:
        return self.graph.protos[self.graph.find_node(tensor, "Node")]

    def _make(self, number: int, saved: Proto, name: str) -> Any:
        children, kind = children_of(saved), saved.WhichOneof("kind")
        item = getattr(saved, kind or "user_object")
        match kind:
            case "function":
                return RestoredFunction(self.program, name, item.concrete_functions, item.function_spec)
            case "bare_concrete_function":
                return RestoredFunction(
                    self.program, name, [item.concrete_function_name], item.function_spec, is_concrete=True
                )
            case "variable" if number not in self._tensors:
                raise UnimplementedError(f"the SavedModel's graph does not restore the variable '{item.name}'")
            case "variable":
                return _Variable(self.program, self.node(self._tensors[number]), f"{item.name}:0", item.trainable)
            case "constant":
                return eager_tensors(np.array(read_tensor(self.node(item.operation).attr["value"].tensor)))
            case "asset":
                file = asset_place(self.meta.asset_file_def[item.asset_file_def_index].filename)
                vars(asset := _Object(self, children))["asset_path"] = eager_tensors(
                    np.array(os.fsencode(self._files.path().parent / "assets" / file), object)
                )
                return asset
        identifier = saved.user_object.identifier
        if number and identifier == "trackable_dict_wrapper":
            self._made[number] = {}  # first, since it may hold itself
            self._made[number].update({key: self.get(child, key) for key, child in children.items()})
            return self._made[number]
        if number and identifier in ("trackable_list_wrapper", "trackable_tuple_wrapper"):
            places = {int(key): child for key, child in children.items() if key.isdecimal() and len(key) < 7}
            items: list[Any] = self._made.setdefault(number, [])  # what was not saved leaves a gap
            items += (self.get(places[n], name) if n in places else None for n in range(max(places, default=-1) + 1))
            return items
        return (_CallableObject if "__call__" in children else _Object)(self, children)


class _Signatures(Mapping[str, Signature]):
    def __init__(self, objects: _Objects) -> None:
        self._objects, self._saved = objects, signatures(objects.meta)
        self._made: dict[str, Signature] = {}

    def __getitem__(self, name: str) -> Signature:
        if name not in self._saved:
            raise KeyError(f"the SavedModel has no signature '{name}'; it has {list(self._saved)}")
        if name not in self._made:
            own = self._objects
            self._made[name] = Signature(own.program, own.graph, self._saved[name], own.meta.signature_def[name])
        return self._made[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._saved)

    def __len__(self) -> int:
        return len(self._saved)

    def __repr__(self) -> str:
        return f"<signatures {list(self)}>"


class _Object:
    def __init__(self, objects: _Objects, children: dict[str, int]) -> None:
        self._objects, self._children = objects, children

    def __getattr__(self, name: str) -> Any:
        if name not in (children := vars(self).get("_children", {})):
            hint = near_names(name, children) or "; its signatures are in .signatures"
            raise AttributeError(f"the loaded object has no attribute '{name}'{hint}")
        return self._objects.get(children[name], name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._children]


class _CallableObject(_Object):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__getattr__("__call__")(*args, **kwargs)


class _OfGraph(_Object):
    """A SavedModel with no objects, as TensorFlow 1 and graphkiln write them."""

    @functools.cached_property
    def graph(self) -> Graph:
        import_meta(graph := Graph(), self._objects.meta, None)
        return graph

    @functools.cached_property
    def variables(self) -> list[_Variable]:
        own, saved = self._objects, _variable_defs(self._objects.meta, "variables")
        return [_Variable(own.program, own.node(v.variable_name), v.variable_name, v.trainable) for v in saved]

    def prune(self, feeds: Any, fetches: Any, name: str | None = None) -> Pruned:
        return Pruned(self._objects.program, self.graph, feeds, fetches)


class _Variable(Overloaded):
    """A trace takes its value as a constant."""

    def __init__(self, program: Program, node: Proto, name: str, trainable: bool) -> None:
        self._program, self.name, self.trainable = program, name, trainable
        self._spec = TensorSpec(shape_in(node.attr["shape"].shape), DType(node.attr["dtype"].type))
        self._key = variable_key(node)

    @property
    def shape(self) -> Any:
        return self._spec.shape

    @property
    def dtype(self) -> Any:
        return self._spec.dtype

    def _concrete(self, use: str = "", advice: str = "") -> np.ndarray[Any, Any]:
        if (value := self._program.variables().read(self._key).value) is None:
            raise FailedPreconditionError(f"the variable '{self.name}' has not been given a value")
        return value

    def read_value(self) -> Any:
        return as_tensor(self._concrete().copy())

    value, __getitem__ = read_value, for_scripts(Overloaded.__getitem__)

    def assign(self, value: Any) -> _Variable:
        if state.trace is not None:
            raise UnimplementedError("a tf.function cannot assign to a loaded variable; call a function that was saved")
        array = np.array(as_array(value, element_type(self.dtype)))
        if not shapes_fit(array.shape, self.shape):
            raise misuse(f"the variable '{self.name}' has shape {self.shape}, got a value of shape {array.shape}")
        array.flags.writeable = False
        self._program.variables(to_write=True).write({self._key: array})
        return self

    def __repr__(self) -> str:
        return f"<tf.Variable '{self.name}' shape={self.shape} dtype={DType(self.dtype).name}>"


give_eager_results(_Variable)
