"""Layers that apply another layer in a way of their own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphkiln import ops
from graphkiln._composites import RaggedTensor
from graphkiln._tracing.operands.common import extents, rank_of
from graphkiln.frontend.keras.custom_objects import custom_object_scope
from graphkiln.ir.errors import UnimplementedError
from graphkiln.keras._core.configured import from_plain, is_builtin
from graphkiln.keras._core.layer import Layer, layer_of
from graphkiln.keras._core.masks import mask_of, with_mask
from graphkiln.keras._core.scopes import calling, reading
from graphkiln.keras._core.structures import each, flat
from graphkiln.keras.layers._base import Builtin, listed
from graphkiln.keras.layers._sequences.recurrent import OverSteps


class Wrapper(Builtin):
    layer: Any

    def _converted(self, name: str, value: Any) -> Any:
        if name not in ("layer", "backward_layer") or (value is None and name != "layer"):
            return super()._converted(name, value)
        self._require(isinstance(layer := layer_of(value), Layer), name, "a layer", value)
        return layer


class TimeDistributed(Wrapper):
    """It applies the layer once, to a batch of all the steps."""

    _autocasts = False

    def call(self, inputs: Any, mask: Any = None) -> Any:
        if isinstance(inputs, RaggedTensor):
            return each(self.layer(inputs.values), lambda y: RaggedTensor(y, inputs.row_splits))
        if any(getattr(layer, "stateful", False) for layer in self.layer._all_layers()):
            raise UnimplementedError(f"the TimeDistributed layer '{self.name}' cannot apply a stateful layer")
        self._require(rank_of(first := flat(inputs)[0]) > 1, "input", "of a batch and of steps", first.shape)
        (batch, steps), mask = extents(first)[:2], next(iter(flat(mask)), None)

        def joined(x: Any) -> Any:
            return ops.reshape(x, [batch * steps, *extents(x)[2:]])

        def parted(y: Any) -> Any:
            return ops.reshape(y, [batch, steps, *extents(y)[1:]])

        inner_mask = joined(mask) if mask is not None and rank_of(mask) >= min(3, rank_of(first) - 1) else None

        def leaving(y: Any) -> Any:
            """Keras 3 looks only at the input's mask. Keras 2 takes the layer's, or else that of whole steps."""
            own = mask_of(y)
            is_same = mask is None or rank_of(mask) == 2 if own is None else own is inner_mask
            if is_same or not self._follows_rule_before(3):
                return with_mask(parted(y), self._mask_of_steps(mask))
            return with_mask(
                parted(y), ops.reduce_any(mask, list(range(2, rank_of(mask)))) if own is None else parted(own)
            )

        return each(self.layer(each(inputs, lambda x: with_mask(joined(x), inner_mask))), leaving)


class Bidirectional(Wrapper, OverSteps):
    layer: Any
    merge_mode: str | None = "concat"
    backward_layer: Any = None

    def _prepare(self) -> None:
        self.merge_mode = self._one_of("merge_mode", self.merge_mode, "concat", "sum", "mul", "ave", None)
        self._require(hasattr(self.layer, "go_backwards"), "layer", "a recurrent layer", self.layer)
        name = self.layer.name.removeprefix("forward_")
        if self.backward_layer is None:
            turned = not self.layer.go_backwards
            self.backward_layer = _copy_of(self.layer, name=f"backward_{name}", go_backwards=turned)
        self.layer = self.forward_layer = _copy_of(self.layer, name=f"forward_{name}")
        for argument in ("stateful", "return_sequences", "return_state"):
            setattr(self, argument, wanted := getattr(self.layer, argument))
            found = getattr(self.backward_layer, argument, None)
            self._require(found == wanted, f"backward layer's {argument}", f"{wanted}, like the other's", found)
        self.layer.zero_output_for_mask = self.backward_layer.zero_output_for_mask = self.layer.return_sequences

    def _children(self) -> Mapping[str, Any]:
        return {"forward_layer": self.forward_layer, "backward_layer": self.backward_layer}

    def reset_states(self) -> None:
        for layer in self._sublayers():
            layer.reset_states()

    reset_state = reset_states

    def call(self, sequences: Any, initial_state: Any = None, mask: Any = None, constants: Any = None) -> Any:
        xs, mask = self._steps(sequences, mask, initial_state)
        given = [] if initial_state is None else listed(initial_state)
        self._require(len(given) % 2 == 0, "initial_state", "the states of both directions", given)
        halves = given[: len(given) // 2] or None, given[len(given) // 2 :] or None
        options = {"mask": mask} | ({} if constants is None else {"constants": constants})
        results = [
            layer(with_mask(xs, None), initial_state=own, **options) for layer, own in zip(self._sublayers(), halves)
        ]
        states = [state for result in results for state in result[1:]] if self.layer.return_state else []
        forward, backward = (with_mask(y[0] if states else y, None) for y in results)
        if self.layer.return_sequences:
            backward = ops.reverse(backward, [0 if getattr(self.layer, "time_major", False) else 1])
        outputs = self._merged(*(ops.cast(y, self.compute_dtype) for y in (forward, backward)))
        if self.layer.return_sequences and isinstance(sequences, RaggedTensor):
            outputs = [RaggedTensor(ops.boolean_mask(y, mask), sequences.row_splits) for y in outputs]
        return [*outputs, *states] if states or self.merge_mode is None else outputs[0]

    def _merged(self, forward: Any, backward: Any) -> list[Any]:
        match self.merge_mode:
            case "concat":
                return [ops.concat([forward, backward], -1)]
            case "sum":
                return [forward + backward]
            case "mul":
                return [forward * backward]
            case "ave":
                return [(forward + backward) / 2]
        return [forward, backward]

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return [super().compute_mask(inputs, mask)] * (1 if self.merge_mode else 2)


def _copy_of(layer: Any, **changes: Any) -> Any:
    """A new layer with the same arguments, and so with weights of its own."""
    if not isinstance(layer, Layer):
        return list(map(_copy_of, layer)) if isinstance(layer, list) else layer
    with reading.set(version=getattr(layer, "_version", reading.version)):
        if is_builtin(type(layer)):
            arguments = {name: _copy_of(getattr(layer, name)) for name in layer._defaults}
            return type(layer)(**arguments | {"dtype": layer.dtype_policy} | changes)
        with custom_object_scope({type(inner).__name__: type(inner) for inner in layer._all_layers()}):
            return type(layer).from_config(from_plain(layer.get_config()) | changes)


class SpectralNormalization(Wrapper):
    """In training it divides the layer's kernel by an estimate of its largest singular value, in place."""

    layer: Any
    power_iterations: int = 1

    _autocasts = False

    def build(self, input_shape: Any) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)
        kernel: Any = getattr(self.layer, "kernel", getattr(self.layer, "embeddings", None))
        self._require(kernel is not None, "layer", "one with a `kernel` or `embeddings`", self.layer)
        self.kernel = kernel
        draw = {"class_name": "TruncatedNormal", "config": {"stddev": 0.02}}
        self.vector_u = self._weight("vector_u", 1, self.kernel.shape[-1], initializer=draw, trainable=False)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if training:
            with calling.set(compute_dtype=None):
                self._normalize()
        return self.layer(inputs)

    def _normalize(self) -> None:
        matrix = ops.reshape(self.kernel, [-1, self.kernel.shape[-1]])

        def refined(count: Any, u: Any, _: Any) -> tuple[Any, ...]:
            image = ops.matmul(ops.nn.l2_normalize(ops.matmul(u, matrix, transpose_b=True)), matrix)
            u = ops.nn.l2_normalize(image)
            return count + 1, u, ops.reduce_sum(image * u)

        start = 0, self.vector_u.read_value(), ops.zeros((), matrix.dtype)
        _, u, sigma = ops.while_loop(lambda count, *_: count < self.power_iterations, refined, start, back_prop=False)
        self.vector_u.assign(ops.where(sigma > 0, u, self.vector_u))
        self.kernel.assign(ops.stop_gradient(self.kernel / ops.where(sigma > 0, sigma, 1.0)))
