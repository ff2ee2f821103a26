"""`tf.keras`: `gk.keras`, and the SavedModels that Keras 2 wrote, which run by their saved functions."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

import graphkiln as gk
from graphkiln._spec import TensorSpec
from graphkiln._tracing import nest
from graphkiln._tracing.conversion import is_list_of_numbers
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.operand import is_traced
from graphkiln.frontend.keras.stored import KERAS_VERSION
from graphkiln.tf import _saved_model
from graphkiln.tf._namespaces import Namespace


class SavedKerasModel:
    """It predicts, but has no layers to change or to train."""

    def __init__(self, loaded: Any) -> None:
        self._loaded = loaded
        self._function: Any = callable(loaded) and loaded.__getattr__("__call__")
        if not (traces := self._function and self._function.concrete_functions):
            raise misuse(
                "the Keras model was saved without traces of its call, as by save_traces=False. Save it as a .keras "
                f"file, or run one of its signatures {list(loaded.signatures)} by tf.saved_model.load"
            )
        named = getattr(loaded, "_default_save_signature", self._function).concrete_functions or traces
        self._inputs, self._outputs = named[0].structured_input_signature[0][0], traces[0].structured_outputs
        self.inputs, self.outputs = nest.flatten(self._inputs)[0], nest.flatten(self._outputs)[0]
        self.input_names = [getattr(spec, "name", None) for spec in self.inputs]
        self.input, self.output = (
            x[0] if isinstance(x, list) and len(x) == 1 else x for x in (self._inputs, self._outputs)
        )
        self.input_shape, self.output_shape = (nest.map_leaves(_shape, x) for x in (self.input, self.output))

    def __call__(self, inputs: Any, training: bool | None = None, **kwargs: Any) -> Any:
        return self._run(self._flat(inputs), bool(training), **kwargs)

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = "auto", **_: Any) -> Any:
        tensors, size = self._flat(x), batch_size or 32
        if not all(isinstance(tensor, np.ndarray) for tensor in tensors):
            return self.predict_on_batch(x)
        if len(counts := {len(tensor) if tensor.ndim else 0 for tensor in tensors}) > 1 or 0 in counts:
            raise misuse(f"predict needs the same number of samples in each input, and at least one; got {counts}")
        starts = range(0, counts.pop(), size)
        batches = [nest.flatten(self._run([tensor[n : n + size] for tensor in tensors], False)) for n in starts]
        columns = zip(*(leaves for leaves, _ in batches))
        return nest.rebuild(batches[0][1], (np.concatenate(list(map(np.atleast_1d, parts))) for parts in columns))

    def predict_on_batch(self, x: Any) -> Any:
        return nest.map_leaves(np.asarray, self(x))

    def _run(self, tensors: list[Any], training: bool, **kwargs: Any) -> Any:
        if training or "training" in self._function.__signature__.parameters:
            kwargs["training"] = training
        return self._function(nest.rebuild(nest.flatten(self._inputs)[1], tensors), **kwargs)

    def _flat(self, inputs: Any) -> list[Any]:
        """As Keras does, this takes a dict by name, casts, and adds a last axis of 1."""
        if isinstance(inputs, dict) and not isinstance(self._inputs, dict) and inputs.keys() >= set(self.input_names):
            inputs = [inputs[name] for name in self.input_names]
        if isinstance(self._inputs, dict) and len(self._inputs) > 1:
            if not (isinstance(inputs, dict) and inputs.keys() >= self._inputs.keys()):
                raise misuse(f"the model takes a dict with the keys {list(self._inputs)}")
            inputs = [np.asarray(x) if isinstance(x, list) else x for x in map(inputs.get, self._inputs)]
        is_one = len(self.inputs) == 1 and isinstance(inputs, list) and (is_list_of_numbers(inputs) or len(inputs) > 1)
        given = [inputs] if is_one else nest.flatten(inputs, composites=False)[0]
        if len(given) != len(self.inputs):
            raise misuse(f"the model has the inputs {self.input_names}, but got {len(given)} tensors")
        return [_conformed(x, spec) if isinstance(spec, TensorSpec) else x for x, spec in zip(given, self.inputs)]

    @property
    def weights(self) -> list[Any]:
        return list(self._loaded.variables)

    def get_weights(self) -> list[Any]:
        return [variable.numpy() for variable in self.weights]

    def count_params(self) -> int:
        return sum(variable.shape.num_elements() for variable in self.weights)

    def summary(self, print_fn: Callable[[str], object] = print, **_: Any) -> None:
        for variable in self.weights:
            print_fn(f"{variable.name:<50} {variable.shape}")
        print_fn(f"Total params: {self.count_params()}")

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Predicting needs no loss and no optimizer."""

    def __getattr__(self, name: str) -> Any:
        if not hasattr(loaded := vars(self).get("_loaded"), name):
            raise AttributeError(
                f"a Keras model from a SavedModel has no '{name}' here: it only predicts. One from a .keras or an .h5 "
                "file has layers, and can be trained"
            )
        return getattr(loaded, name)


def _shape(spec: Any) -> Any:
    return None if spec.shape is None else tuple(spec.shape)


def _conformed(value: Any, spec: TensorSpec) -> Any:
    x: Any = value if is_traced(value) else np.asarray(value, object if spec.dtype == "string" else None)
    if spec.dtype != "string" and spec.dtype != x.dtype:
        x = gk.ops.cast(x, spec.dtype) if is_traced(x) else np.asarray(x, spec.dtype)
    return x[..., None] if spec.shape and spec.shape[-1] == 1 and x.ndim == len(spec.shape) - 1 else x


def load_model(filepath: Any, custom_objects: Any = None, compile: bool = True, **options: Any) -> Any:
    names = ("saved_model.pb", "saved_model.pbtxt") if isinstance(filepath, str | os.PathLike) else ()
    if not any(os.path.exists(os.path.join(filepath, name)) for name in names):
        return gk.keras.models.load_model(filepath, custom_objects, compile, **options)
    loaded = _saved_model.load(filepath)
    kinds = (root.user_object.identifier for root in loaded._objects.meta.object_graph_def.nodes[:1])
    return SavedKerasModel(loaded) if next(kinds, "").startswith("_tf_keras") else loaded


def TFSMLayer(filepath: Any, call_endpoint: str = "serve", **_: Any) -> Callable[..., Any]:
    """Keras 3's way to call a SavedModel. Here it is a function, and cannot be part of a model."""
    loaded = _saved_model.load(filepath)
    endpoint = getattr(loaded, call_endpoint, None) or loaded.signatures[call_endpoint]
    return lambda inputs, training=False, **kwargs: endpoint(inputs, **kwargs)


keras = Namespace(
    "keras",
    "graphkiln.keras",
    __version__=KERAS_VERSION,
    models=Namespace("keras.models", "graphkiln.keras.models", load_model=load_model),
    saving=Namespace("keras.saving", "graphkiln.keras.saving", load_model=load_model),
    layers=Namespace("keras.layers", "graphkiln.keras.layers", TFSMLayer=TFSMLayer),
)
