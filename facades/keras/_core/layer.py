"""`gk.keras.layers.Layer`."""

from __future__ import annotations

import collections
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from graphkiln import ops
from graphkiln._spec import TensorSpec, TypeSpec, UsageError
from graphkiln._tracing.composite_specs import spec_of_value
from graphkiln._tracing.conversion import as_array, is_list_of_numbers
from graphkiln._tracing.eager_tensor import eager_tensors
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.scopes import state
from graphkiln._tracing.trace import Tensor
from graphkiln.keras import activations
from graphkiln.keras._core.compiled import Compiled
from graphkiln.keras._core.configured import as_config, is_builtin, snake_case
from graphkiln.keras._core.lookup import object_of
from graphkiln.keras._core.masks import mask_of, masks_of, with_mask, with_masks
from graphkiln.keras._core.policy import is_float
from graphkiln.keras._core.scopes import calling, reading
from graphkiln.keras._core.structures import each, flat, is_composite, shapes_of
from graphkiln.keras._core.symbolic import KerasTensor, Node, keras_tensors_in
from graphkiln.keras._core.weighted import Weighted

names_used: collections.Counter[str] = collections.Counter()
"""For `dense`, `dense_1` and so on."""

_KEEPS_KERAS_2, _SHARED = "keras_2", "shared_layer"
"""Keys beside a saved layer's config, which Keras 3 passes over."""


class Layer(Weighted, module="keras.layers"):
    """Subclass it as in Keras: make weights in `build` with `add_weight`, and compute with `gk.ops` in `call`.

    Called with a `KerasTensor` it adds to a functional model, in a traced function it adds to the trace, and
    otherwise it is compiled and run.
    """

    activity_regularizer: Any = None

    _not_in_keras3: ClassVar[tuple[str, ...]] = ("activity_regularizer",)
    _ignored: ClassVar[tuple[str, ...]] = ("dynamic",)

    _masks_pass: ClassVar[bool] = False
    """Whether the output has the mask of the input. Another rule goes into `compute_mask`."""
    _autocasts: ClassVar[bool] = True
    """Whether floats are cast to `compute_dtype` on their way in."""
    _is_function: ClassVar[bool] = False
    """Whether it stands for one call of a function, such as `tf.reshape`."""
    _is_operation: ClassVar[bool] = False
    """Whether Keras 3 leaves it out of a model's `layers`."""
    _operation_of: ClassVar[Any]
    """Makes a node of `keras.ops` from its entry in a config, and gives None for any other entry."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        vars(self).update(_nodes=[], _given=None if is_builtin(cls) else (args, kwargs))
        return self

    _nodes: list[Node]
    _given: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        batch_size, shape = kwargs.pop("batch_size", None), kwargs.pop("input_shape", None)
        if "input_dim" not in self._defaults and (size := kwargs.pop("input_dim", None)) is not None:
            shape = shape or (size,)
        self._batch_input_shape = kwargs.pop("batch_input_shape", None if shape is None else (batch_size, *shape))
        """What a `Sequential` that starts with this layer takes."""
        self._first_weights = None if "weights" in self._defaults else kwargs.pop("weights", None)
        self._casts_inputs = kwargs.pop("autocast", self._autocasts)
        self._is_keras2 = reading.is_keras2
        """Whether Keras 2 saved it, for the few things that the two do differently."""
        self._built_for: Any = None
        self._losses: list[Any] = []
        self._eager: Compiled | None = None
        self.supports_masking = self._masks_pass or type(self).compute_mask is not Layer.compute_mask
        super().__init__(*args, **kwargs)

    def _converted(self, name: str, value: Any) -> Any:
        if name == "name":
            return str(value) if value else _unique_name(self._stem())
        if name.endswith("activation"):
            is_layer = isinstance(value, Mapping) and value.get("class_name") not in ("function", "__lambda__")
            return layer_of(value) if is_layer else activations.get(value)
        return super()._converted(name, value)

    def _stem(self) -> str:
        return snake_case(type(self).__name__)

    # What a subclass overrides.

    def build(self, input_shape: Any) -> None:
        """Make the weights. It is called once, before the first call."""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise misuse(f"{type(self).__name__} has no method `call`")

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return mask if self.supports_masking else None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "build" in vars(cls):
            cls.build = _marking_built(cls.build)  # type: ignore[method-assign]

    # Calls.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "built" not in vars(self):
            raise misuse(f"{type(self).__name__}.__init__ must call super().__init__()")
        if next(keras_tensors_in((args, kwargs)), None) is not None:
            node = Node(self, args, kwargs)
            self._infer(node)
            self._nodes.append(node)
            return node.result
        if state.trace is None:
            return self._call_now(args, kwargs)
        try:
            return self._call_traced(args, kwargs)
        except UsageError as error:
            raise in_layer(self.name, error) from None

    def _infer(self, node: Node) -> None:
        node.infer()

    def _call_now(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def traced(args: Any, kwargs: Any, masks: Any) -> Any:
            with calling.set(losses=[]):
                results = self(*with_masks(args, masks), **kwargs)
                return results, masks_of(results), calling.losses

        args = (*map(_as_arrays, args[:1]), *args[1:])
        self._eager = self._eager or Compiled(self, traced)
        results, masks, self._losses = eager_tensors(self._eager(_plain(args), _plain(kwargs), _plain(masks_of(args))))
        return results if masks is None else with_masks(results, masks)

    def _call_traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        signature = _signature_of(type(self).call)
        training = kwargs.pop("training", None)
        if "mask" not in signature.parameters and kwargs.get("mask") is None:
            kwargs.pop("mask", None)
        try:
            bound = signature.bind(self, *args, **kwargs)
        except TypeError as error:
            raise misuse(f"the arguments do not fit call{signature}: {error}") from None
        given = bound.arguments
        training = next((x for x in (given.get("training"), training) if x is not None), calling.training)
        if training is not None and "training" in signature.parameters:
            given["training"] = training
        with ops.name_scope(self.name), calling.set(training=training, compute_dtype=self.compute_dtype):
            names = list(given)[1:]
            first = names[0] if names else ""
            for name in names:
                given[name] = self._entering(given[name], is_first=name == first)
            inputs = given.get(first)
            if first and signature.parameters[first].kind is inspect.Parameter.VAR_POSITIONAL:
                inputs = inputs[0]  # type: ignore[index]
            for name, source in [("mask", inputs), *((f"{name}_mask", given[name]) for name in given)]:
                if name in signature.parameters and given.get(name) is None:
                    given[name] = masks_of(source)
            if not self.built:
                self._build_for(inputs, given)
            mask = masks_of(inputs) if given.get("mask") is None else given["mask"]  # the call may take it off
            return self._leaving(self.call(*bound.args[1:], **bound.kwargs), inputs, mask)

    def _entering(self, item: Any, is_first: bool) -> Any:
        def entering(x: Any) -> Any:
            x = ops.convert_to_tensor(x) if is_first and isinstance(x, np.ndarray) and not self._is_function else x
            casts = self._casts_inputs and isinstance(x, Tensor) and is_float(x.dtype) and is_float(self.compute_dtype)
            return with_mask(ops.cast(x, self.compute_dtype), mask_of(x)) if casts else x

        return each(item, entering)

    def _build_for(self, inputs: Any, given: Mapping[str, Any]) -> None:
        """As in Keras 3, a `build` of several parameters gets the shape of the argument that each is named after."""
        names = list(_signature_of(type(self).build).parameters)[1:]
        arguments = _signature_of(type(self).call).parameters
        with ops.init_scope():
            if len(names) > 1 and all(name.removesuffix("_shape") in arguments for name in names):
                self.build(**{name: shapes_of(given.get(name.removesuffix("_shape"))) for name in names})
            else:
                self.build(shapes_of(inputs))
        self._built_for, self.built = each(inputs, _spec_or_none), True

    def _leaving(self, outputs: Any, inputs: Any, mask: Any) -> Any:
        leaves = flat(outputs)
        if self.activity_regularizer is not None and calling.losses is not None:
            for y in leaves:
                self.add_loss(self.activity_regularizer(y) / ops.cast(ops.shape(y)[0], y.dtype))
        if not self.supports_masking or all(mask_of(y) is not None for y in leaves):
            return outputs
        return with_masks(outputs, self.compute_mask(inputs, mask))

    def add_loss(self, loss: Any) -> None:
        """In `call`: add a scalar to what training minimises."""
        if isinstance(loss, KerasTensor) or state.trace is None:
            raise misuse("add_loss belongs in a layer's `call`")
        if calling.losses is not None:
            calling.losses.append(loss)

    @property
    def losses(self) -> list[Any]:
        """Those that the last call added, and the penalties of the weights."""
        added = self._losses if state.trace is None else calling.losses or []
        penalized = (w for w in self.trainable_weights if getattr(w, "regularizer", None) is not None)
        return [*added, *eager_tensors([w.regularizer(w.read_value()) for w in penalized])]

    # Shapes.

    def compute_output_signature(self, input_signature: Any) -> Any:
        """The specs of the outputs for inputs of these. It builds the layer."""
        if not all(isinstance(spec, TypeSpec) for spec in flat(input_signature)):
            raise misuse(f"compute_output_signature takes a spec or a structure of specs, got {input_signature!r}")
        node = Node(self, (each(input_signature, KerasTensor),))
        node.infer()
        return each(node.result, lambda y: y.type_spec)

    def compute_output_shape(self, input_shape: Any) -> Any:
        """It builds the layer."""
        return shapes_of(self.compute_output_signature(self._specs_for(input_shape)))

    def _specs_for(self, shapes: Any) -> Any:
        """A shape, or a structure of them, with the dtypes that the layer was built for."""
        known = iter(flat(self._built_for))

        def specs(item: Any) -> Any:
            if isinstance(item, Mapping):
                return {key: specs(item[key]) for key in sorted(item)}
            if any(isinstance(inner, list | tuple | Mapping) for inner in item):
                return list(map(specs, item))
            return TensorSpec(item, getattr(next(known, None), "dtype", self._input_dtype()))

        return specs(shapes)

    def _input_dtype(self) -> str:
        """What it is taken to get, where only a shape is given."""
        return self.dtype_policy.name if self.dtype_policy.name == self.compute_dtype else "float32"

    def _first_node(self) -> Node:
        if not self._nodes:
            raise AttributeError(f"the layer '{self.name}' has not been called in a functional model")
        return self._nodes[0]

    @property
    def input(self) -> Any:
        node = self._first_node()
        return node.args[0] if node.args else node.inputs or node.result

    @property
    def output(self) -> Any:
        return self._first_node().result

    @property
    def input_shape(self) -> Any:
        return shapes_of(self.input)

    @property
    def output_shape(self) -> Any:
        return shapes_of(self.output)

    # Configs.

    def get_config(self) -> dict[str, Any]:
        """A subclass with no `get_config` of its own has the arguments that it was made with."""
        config = super().get_config() | {"dtype": self.dtype_policy.name}
        if self._given is None or not is_builtin(type(self).get_config):
            return config
        signature = _signature_of(type(self).__init__)
        given = signature.bind(self, *self._given[0], **self._given[1]).arguments
        own = list(signature.parameters.values())[1:]
        named = (p.name for p in own if p.name in given and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        inherited = config if any(p.kind is p.VAR_KEYWORD for p in own) else {}
        return inherited | {name: as_config(given[name]) for name in named}

    def _saved_as(self, node: Node) -> Node | None:
        """A call that does the same as its only one, and that Keras 3 can load."""
        return None

    def _entry(self) -> dict[str, Any]:
        marks = {_KEEPS_KERAS_2: self._is_keras2, _SHARED: len(self._nodes) > 1 and id(self)}
        return super()._entry() | {key: mark for key, mark in marks.items() if mark}

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no compiled functions, and is part of no model."""
        return vars(self) | {"_eager": None, "_nodes": [node for node in self._nodes if not node.inputs]}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={getattr(self, 'name', '')}>"


def layer_of(given: Any) -> Any:
    """A layer from its entry in a config. One that several models share is made once."""
    if not isinstance(given, Mapping):
        return given
    shared = {} if reading.shared is None else reading.shared
    key = given.get(_SHARED, given.get("shared_object_id")), given.get("class_name"), str(given.get("name"))
    if key[0] is not None and key in shared:
        return shared[key]
    with reading.set(version=(2,) if given.get(_KEEPS_KERAS_2) else reading.version):
        try:
            layer = Layer._operation_of(given) or object_of(Layer, given)
        except UsageError as error:
            raise in_layer(given["config"].get("name", given["class_name"]), error) from None
    if not isinstance(layer, Layer):
        raise misuse(f"the custom object '{given.get('class_name')}' must be a subclass of gk.keras.layers.Layer")
    return shared.setdefault(key, layer) if key[0] is not None else layer


def in_layer(name: str, error: UsageError) -> UsageError:
    """The error, saying which layer it is about. The innermost one counts."""
    if hasattr(error, "layer"):
        return error
    named = UsageError(f"in the layer '{name}': {error.reason}", error.location)
    vars(named)["layer"] = name
    return named


def _unique_name(stem: str) -> str:
    names_used[stem] += 1
    return stem if names_used[stem] == 1 else f"{stem}_{names_used[stem] - 1}"


def _marking_built(build: Callable[..., None]) -> Any:
    @functools.wraps(build)
    def marking(self: Layer, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        self.built = True
        if self._first_weights is not None and self._own_weights:
            weights, self._first_weights = self._first_weights, None
            self.set_weights(weights)

    return marking


_signature_of = functools.lru_cache(1024)(inspect.signature)


def _as_arrays(item: Any) -> Any:
    """A string, or a list of numbers or of strings, is one input. A tuple is several."""
    if type(item) is tuple:
        return tuple(map(_as_arrays, item))
    return as_array(item) if isinstance(item, str | bytes) or (is_list_of_numbers(item) and item) else item


def _plain(item: Any) -> Any:
    return each(item, lambda x: np.asarray(x) if isinstance(x, np.ndarray) else x)


def _spec_or_none(x: Any) -> Any:
    return spec_of_value(x) if isinstance(x, Tensor) or is_composite(x) else None
