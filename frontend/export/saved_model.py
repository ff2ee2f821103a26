"""Writes functions and their variables as a SavedModel, in the form that TensorFlow 1 and 2 and its server all load."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphkiln._formats.schema import Proto, message_class
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.tensors import write_shape
from graphkiln.frontend.export.graph_def import RESULTS_WAIT, NodeNames, export_graph_def
from graphkiln.frontend.export.tables import ExportedTable, add_table_initializer
from graphkiln.frontend.tensorflow.attributes import write_attributes
from graphkiln.ir.attributes import Array, FunctionRef, PartialShape
from graphkiln.ir.core import Module
from graphkiln.ir.types import STRING, TensorType
from graphkiln.runtime.files.access import FileAccess, reporting
from graphkiln.runtime.files.checkpoints.reading import data_file
from graphkiln.runtime.files.checkpoints.writing import write_checkpoint

PREDICT = "tensorflow/serving/predict"
_TRAIN_OP = "__saved_model_train_op"
_MAIN_OP = "saved_model_main_op"
_CHECKPOINT_V2 = 2
_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_COMPANIONS = ("fingerprint.pb", "keras_metadata.pb", "variables/variables.index", "variables/variables.data-*-of-*")


class ExportedVariable(NamedTuple):
    name: str
    type: TensorType
    value: Array
    trainable: bool


class SavedCall(NamedTuple):
    """The `function` of the library takes `inputs`, then a handle for each of `variables`, which are positions."""

    function: str
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    variables: Sequence[int]


class SavedSignature(NamedTuple):
    """A call's input is the output of that name of an earlier call, or else an input of the signature.

    A session runs only the calls that its fetches need. `train_op` names the output that stands for the graph's.
    """

    calls: Sequence[SavedCall]
    outputs: Sequence[str]
    method: str = PREDICT
    train_op: str | None = None


class SavedGraph(NamedTuple):
    """A MetaGraph. `step` is the position of the variable that counts the steps of training."""

    tags: Sequence[str]
    library: Module
    signatures: Mapping[str, SavedSignature]
    step: int | None = None
    tables: Sequence[ExportedTable] = ()


def holds_model(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _MODEL_FILES)


def write_saved_model(folder: Path, graphs: Sequence[SavedGraph], variables: Sequence[ExportedVariable]) -> None:
    """The model's file comes last, so that a server that watches the folder never finds it without its variables."""
    model, keys = message_class("SavedModel")(saved_model_schema_version=1), NodeNames()
    variables = [variable._replace(name=keys.claim(variable.name)) for variable in variables]
    for graph in graphs:
        _write_graph(model.meta_graphs.add(), graph, variables)
    files = FileAccess(writable=[str(folder)])
    with reporting(str(folder)):
        os.makedirs(folder / "variables", exist_ok=True)
    prefix, written = str(folder / "variables" / "variables"), [folder / "saved_model.pb"]
    if variables:
        write_checkpoint(prefix, {v.name: v.value for v in variables}, files)
        written += [Path(f"{prefix}.index"), Path(data_file(prefix, 0, 1))]
    with files.create(str(written[0])) as stream:
        stream.write(model.SerializeToString(deterministic=True))
    _remove_earlier_model(folder, written)


def _write_graph(meta: Proto, saved: SavedGraph, variables: Sequence[ExportedVariable]) -> None:
    """It restores only the variables that it uses, so a server does not hold the state of an optimizer."""
    meta.meta_info_def.tags.extend(saved.tags)
    meta.meta_info_def.stripped_default_attrs = True
    calls = [call for signature in saved.signatures.values() for call in signature.calls]
    for call in calls:
        saved.library.function(call.function).attrs[RESULTS_WAIT] = True
    meta.graph_def.CopyFrom(export_graph_def(saved.library, strip_defaults=True))
    used = sorted(n for n in {saved.step, *(n for call in calls for n in call.variables)} if n is not None)
    graph = _Graph(meta)
    handles = dict(zip(used, graph.add_variables([variables[position] for position in used])))
    if saved.step is not None:
        entry = meta.collection_def["variables"].bytes_list.value[used.index(saved.step)]
        meta.collection_def["global_step"].bytes_list.value.append(entry)
    for key, signature in saved.signatures.items():
        graph.add_signature(key, signature, handles)
    if saved.tables:
        meta.collection_def[_MAIN_OP].node_list.value.append(add_table_initializer(meta.graph_def, saved.tables))


def _remove_earlier_model(folder: Path, kept: Sequence[Path]) -> None:
    """What is left of a model that was replaced would be taken for part of the new one."""
    for stale in {file for pattern in (*_MODEL_FILES, *_COMPANIONS) for file in folder.glob(pattern)} - set(kept):
        with reporting(str(stale)):
            stale.unlink()


class _Graph:
    def __init__(self, meta: Proto) -> None:
        self._meta, self._names = meta, NodeNames()

    def _node(self, name: str, op_type: str, *inputs: str, **attrs: Any) -> str:
        node = self._meta.graph_def.node.add(name=self._names.claim(name), op=op_type, input=inputs)
        write_attributes(node.attr, attrs)
        return str(node.name)

    def _strings(self, name: str, texts: Any) -> str:
        return self._node(name, "Const", value=np.array(texts, object), dtype=STRING)

    def add_variables(self, variables: Sequence[ExportedVariable]) -> list[str]:
        """The handles, the ops that save and restore, and the collections by which TensorFlow 2 finds the variables."""
        if not variables:
            return []
        handles = [
            self._node(v.name, "VarHandleOp", dtype=v.type.dtype, shape=PartialShape(v.type.shape)) for v in variables
        ]
        for node in self._meta.graph_def.node:
            write_attributes(node.attr, {"shared_name": node.name})
        types = tuple(v.type.dtype for v in variables)
        prefix = self._node(
            "save/Const",
            "PlaceholderWithDefault",
            self._strings("save/filename", b"model"),
            dtype=STRING,
            shape=PartialShape(()),
        )
        keys = self._strings("save/tensor_names", [name.encode() for name in handles])
        slices = self._strings("save/shape_and_slices", [b""] * len(handles))
        restored = self._node("save/RestoreV2", "RestoreV2", prefix, keys, slices, dtypes=types)
        reads, assigns = [], []
        for position, (handle, variable) in enumerate(zip(handles, variables)):
            dtype = variable.type.dtype
            value = self._node(f"{handle}/Restored", "Identity", f"{restored}:{position}", T=dtype)
            assigns.append(self._node(f"{handle}/Assign", "AssignVariableOp", handle, value, dtype=dtype))
            reads.append(self._node(f"{handle}/Read/ReadVariableOp", "ReadVariableOp", handle, dtype=dtype))
            entry = message_class("VariableDef")(
                variable_name=f"{handle}:0", initializer_name=assigns[-1], snapshot_name=f"{reads[-1]}:0",
                initial_value_name=f"{value}:0", is_resource=True, trainable=variable.trainable,
            )  # fmt: skip
            for collection in ("variables", *["trainable_variables"] * variable.trainable):
                self._meta.collection_def[collection].bytes_list.value.append(entry.SerializeToString())
        saved = self._node("save/SaveV2", "SaveV2", prefix, keys, slices, *reads, dtypes=types)
        saver = self._meta.saver_def
        saver.filename_tensor_name, saver.version = f"{prefix}:0", _CHECKPOINT_V2
        saver.save_tensor_name = self._node("save/control_dependency", "Identity", prefix, f"^{saved}", T=STRING) + ":0"
        saver.restore_op_name = self._node("save/restore_all", "NoOp", *(f"^{assign}" for assign in assigns))
        return handles

    def add_signature(self, key: str, signature: SavedSignature, handles: Mapping[int, str]) -> None:
        proto = self._meta.signature_def[key]
        proto.method_name = signature.method
        made: dict[str, tuple[str, TensorType]] = {}
        fed: dict[str, str] = {}
        for call in signature.calls:
            for name, type_ in call.inputs.items():
                if name not in made and name not in fed:
                    shape = PartialShape(type_.shape)
                    fed[name] = self._node(f"{key}_{name}", "Placeholder", dtype=type_.dtype, shape=shape)
                    _describe(proto.inputs[name], f"{fed[name]}:0", type_)
            inputs = [made[name][0] if name in made else fed[name] for name in call.inputs]
            node = self._call(key, call, inputs, [handles[position] for position in call.variables])
            made |= {name: (f"{node}:{n}", type_) for n, (name, type_) in enumerate(call.outputs.items())}
        for name in signature.outputs:
            _describe(proto.outputs[name], *made[name])
        if signature.train_op is not None:
            train = self._meta.signature_def[_TRAIN_OP]
            _describe(train.outputs[_TRAIN_OP], *made[signature.train_op])
            for name, info in proto.inputs.items():  # TensorFlow 2 makes a function of it, and fails without them
                train.inputs[name].CopyFrom(info)

    def _call(self, name: str, call: SavedCall, inputs: Sequence[str], handles: Sequence[str]) -> str:
        return self._node(
            name, "StatefulPartitionedCall", *inputs, *handles, f=FunctionRef(call.function),
            Tin=(*(type_.dtype for type_ in call.inputs.values()), *[dtypes.RESOURCE] * len(handles)),
            Tout=tuple(type_.dtype for type_ in call.outputs.values()),
            _output_shapes=tuple(PartialShape(type_.shape) for type_ in call.outputs.values()),
        )  # fmt: skip


def _describe(info: Proto, tensor: str, type_: TensorType) -> None:
    info.name, info.dtype = tensor, dtypes.to_number(type_.dtype)
    info.tensor_shape.SetInParent()
    write_shape(info.tensor_shape, type_.shape)
