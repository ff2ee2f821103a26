"""One step of a recurrent layer."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from graphkiln import ops
from graphkiln._spec import Shape
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import extents, rank_of
from graphkiln.ir.attributes import Array
from graphkiln.keras._core.layer import Layer, layer_of
from graphkiln.keras._core.lookup import all_or_missing
from graphkiln.keras._core.scopes import reading
from graphkiln.keras._core.structures import only
from graphkiln.keras.layers._base import Builtin, listed
from graphkiln.keras.layers._convolution import Windowed
from graphkiln.keras.layers._dense import WithKernel
from graphkiln.keras.layers._noise import dropped


class CellArguments(WithKernel, listed=False):
    """A layer such as `LSTM` has those of its cell."""

    use_bias: bool = True
    kernel_initializer: Any = "glorot_uniform"
    recurrent_initializer: Any = "orthogonal"
    recurrent_regularizer: Any = None
    recurrent_constraint: Any = None
    dropout: float = 0.0
    recurrent_dropout: float = 0.0
    seed: int | None = None

    _ignored: ClassVar[tuple[str, ...]] = ("implementation", "enable_caching_device")
    _not_in_keras3 = ("seed",)  # early ones lack it


class SimpleArguments(CellArguments, listed=False):
    units: int
    activation: Any = "tanh"


class GRUArguments(CellArguments, listed=False):
    units: int
    activation: Any = "tanh"
    recurrent_activation: Any = "sigmoid"
    use_bias: bool = True
    reset_after: bool = True

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Before Keras 2.1.5 there was no such choice."""
        return super().from_config({"reset_after": False, **config} if reading.is_keras2 else config)


class LSTMArguments(CellArguments, listed=False):
    units: int
    activation: Any = "tanh"
    recurrent_activation: Any = "sigmoid"
    use_bias: bool = True
    unit_forget_bias: bool = True


class ConvLSTMArguments(Windowed, CellArguments, listed=False):
    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    data_format: Any = None
    dilation_rate: Any = 1
    activation: Any = "tanh"
    recurrent_activation: Any = "sigmoid"
    unit_forget_bias: bool = True


class Cell(CellArguments, listed=False):
    """A step is in two parts, since `_projected` needs no state and so is done for all steps at once."""

    _gates: ClassVar[int]
    _state_count: ClassVar[int] = 1
    _gate_axis = -1

    @property
    def output_size(self) -> int:
        return int(self.units)  # type: ignore[attr-defined]

    @property
    def state_size(self) -> Any:
        return only([self.output_size] * self._state_count)

    def get_initial_state(self, batch_size: Any = None) -> list[Any]:
        return [ops.zeros([batch_size, self.output_size], self.compute_dtype)] * self._state_count

    def build(self, input_shape: Any) -> None:
        self._require_rank(input_shape, 2)
        self._add_weights((), input_shape[-1])

    def _add_weights(self, window: Sequence[int], channels: int) -> None:
        width = self._gates * self.output_size
        self.kernel = self._weight("kernel", *window, channels, width)
        roles = {role: getattr(self, f"recurrent_{role}") for role in ("initializer", "regularizer", "constraint")}
        self.recurrent_kernel = self._weight("recurrent_kernel", *window, self.output_size, width, **roles)
        shape = (2, width) if getattr(self, "reset_after", False) else (width,)
        self.bias = self._weight("bias", *shape, initializer=self._first_bias) if self.use_bias else None

    def _first_bias(self, shape: Sequence[int], dtype: Any = None) -> Array:
        bias = np.array(self.bias_initializer(shape, dtype=dtype))
        if getattr(self, "unit_forget_bias", False):
            bias[self.output_size : 2 * self.output_size] = 1
        return bias

    def call(self, inputs: Any, states: Any, training: bool | None = None) -> Any:
        states = listed(states)
        following = self._step(
            self._projected(inputs, self._masks(inputs, False, training)),
            states,
            self._masks(states[0], True, training),
        )
        return following[0], following

    def _masks(self, like: Any, is_recurrent: bool, training: Any) -> list[Any]:
        """Of dropout: none, one, or as in Keras with recurrent dropout one for each gate."""
        if not (training and 0 < (rate := self.recurrent_dropout if is_recurrent else self.dropout) < 1):
            return []
        count = self._gates if self.recurrent_dropout or isinstance(self, Windowed) else 1
        seed = None if self.seed is None else self.seed + is_recurrent
        return list(ops.unstack(dropped(ops.ones([count, *extents(like)], like.dtype), rate, seed)))

    def _times(self, x: Any, kernel: Any, masks: Sequence[Any], product: Any = ops.matmul) -> Any:
        if len(masks) < 2:
            return product(x * masks[0] if masks else x, kernel)
        parts = ops.split(kernel, len(masks), -1)
        return ops.concat([product(x * mask, part) for mask, part in zip(masks, parts)], self._gate_axis)

    def _projected(self, x: Any, masks: Sequence[Any]) -> Any:
        """`x` may have an axis of steps before its batch."""
        y = self._times(x, self.kernel, masks)
        return y if self.bias is None else y + (self.bias[0] if rank_of(self.bias) > 1 else self.bias)

    def _zero_states(self, projected: Any) -> list[Any]:
        sizes = extents(projected)[1:]
        sizes[self._gate_axis] = self.output_size
        return [ops.zeros(sizes, projected.dtype)] * self._state_count

    def _step(self, projected: Any, states: Sequence[Any], masks: Sequence[Any]) -> list[Any]:
        """The next states, of which the first is the output."""
        raise NotImplementedError

    def _from_hdf5(self, arrays: list[Array], backend: str) -> list[Array]:
        """cuDNN has each gate's matrix transposed in its place, and always two biases."""
        width = self._gates * self.output_size
        shapes = [*(weight.shape for weight in self._own()[:2]), (2 * width,)]
        if self._gates == 1 or [array.shape for array in arrays] != shapes:
            return arrays
        kernels = (
            np.hstack([k.reshape(k.shape[::-1]).T for k in np.hsplit(array, self._gates)]) for array in arrays[:2]
        )
        biases = arrays[2].reshape(2, width)
        return [*kernels, biases if self._gates == 3 else biases.sum(0)]


class SimpleRNNCell(SimpleArguments, Cell):
    _gates = 1

    def _step(self, projected: Any, states: Sequence[Any], masks: Sequence[Any]) -> list[Any]:
        return [self.activation(projected + self._times(states[0], self.recurrent_kernel, masks))]


class GRUCell(GRUArguments, Cell):
    _gates = 3

    def _step(self, projected: Any, states: Sequence[Any], masks: Sequence[Any]) -> list[Any]:
        h, (x_update, x_reset, x_new) = states[0], ops.split(projected, 3, -1)
        if self.reset_after:
            y = self._times(h, self.recurrent_kernel, masks)
            h_update, h_reset, h_new = ops.split(y if self.bias is None else y + self.bias[1], 3, -1)
            h_new *= self.recurrent_activation(x_reset + h_reset)
        else:
            of_gates, of_new = ops.split(self.recurrent_kernel, [2 * self.units, self.units], -1)
            h_update, h_reset = ops.split(self._times(h, of_gates, masks[:2]), 2, -1)
            h_new = self._times(self.recurrent_activation(x_reset + h_reset) * h, of_new, masks[2:])
        kept = self.recurrent_activation(x_update + h_update)
        return [kept * h + (1 - kept) * self.activation(x_new + h_new)]


class _LongShortTerm(Cell):
    _gates, _state_count = 4, 2

    def _gated(self, sums: Any, memory: Any) -> list[Any]:
        squash, gate = self.activation, self.recurrent_activation  # type: ignore[attr-defined]
        taken, kept, new, shown = ops.split(sums, 4, self._gate_axis)
        memory = gate(kept) * memory + gate(taken) * squash(new)
        return [gate(shown) * squash(memory), memory]


class LSTMCell(LSTMArguments, _LongShortTerm):
    def _step(self, projected: Any, states: Sequence[Any], masks: Sequence[Any]) -> list[Any]:
        return self._gated(projected + self._times(states[0], self.recurrent_kernel, masks), states[1])


class ConvLSTMCell(ConvLSTMArguments, _LongShortTerm, listed=False):
    def __init__(self, **kwargs: Any) -> None:
        vars(self)["_rank"] = len(kwargs["kernel_size"])
        super().__init__(**kwargs)
        self._gate_axis = self._channel_axis

    @property
    def output_size(self) -> int:
        return self.filters

    def build(self, input_shape: Any) -> None:
        self._require_rank(input_shape, self._rank + 2)
        self._add_weights(self.kernel_size, input_shape[self._channel_axis])

    def _projected(self, x: Any, masks: Sequence[Any]) -> Any:
        return self._biased(self._times(x, self.kernel, masks, self._convolved), self.bias)

    def _step(self, projected: Any, states: Sequence[Any], masks: Sequence[Any]) -> list[Any]:
        def same(x: Any, kernel: Any) -> Any:
            return ops.nn.convolution(x, kernel, padding="SAME", data_format=self._format)

        return self._gated(projected + self._times(states[0], self.recurrent_kernel, masks, same), states[1])


class AbstractRNNCell(Layer, listed=False):
    """Keras 2's base of custom cells. Any layer with a `state_size` will do."""


class StackedRNNCells(Builtin):
    """Each cell takes the output of the one before. It has a state for each."""

    cells: Any

    _only = {"reverse_state_order": False}

    def _prepare(self) -> None:
        self._require(isinstance(self.cells, list | tuple) and self.cells, "cells", "a list of cells", self.cells)
        self.cells = all_or_missing(cell_of, self.cells)

    @property
    def state_size(self) -> list[Any]:
        return [cell.state_size for cell in self.cells]

    @property
    def output_size(self) -> Any:
        return getattr(self.cells[-1], "output_size", None) or listed(self.cells[-1].state_size)[0]

    def get_initial_state(self, batch_size: Any = None) -> list[Any]:
        return [only(zero_states(cell, batch_size)) for cell in self.cells]

    def call(self, inputs: Any, states: Any, constants: Any = None) -> Any:
        following = []
        for cell, own in zip(self.cells, states):
            inputs, own = stepped(cell, inputs, listed(own), constants)
            following.append(only(own))
        return inputs, following


def cell_of(given: Any) -> Any:
    cell = StackedRNNCells(given) if isinstance(given, list | tuple) else layer_of(given)
    if not callable(cell) or not hasattr(cell, "state_size"):
        raise misuse(f"a cell must be a layer with a `state_size`, got {cell!r:.200}")
    return cell


def stepped(cell: Any, x: Any, states: list[Any], constants: Any) -> tuple[Any, list[Any]]:
    """One step of any cell."""
    takes_constants = constants is not None and "constants" in inspect.signature(cell.call).parameters
    y, following = cell(x, states, **({"constants": constants} if takes_constants else {}))
    return y, listed(following)


def zero_states(cell: Any, batch_size: Any) -> list[Any]:
    """What the cell starts with. Keras 2's `get_initial_state` has more parameters than Keras 3's."""
    if hasattr(cell, "get_initial_state"):
        offered = {"inputs": None, "batch_size": batch_size, "dtype": cell.compute_dtype}
        taken = inspect.signature(cell.get_initial_state).parameters
        return listed(cell.get_initial_state(**{name: value for name, value in offered.items() if name in taken}))

    def zeros(size: Any) -> Any:
        if isinstance(size, list | tuple) and not isinstance(size, Shape):
            return list(map(zeros, size))
        return ops.zeros([batch_size, *listed(size)], cell.compute_dtype)

    return listed(zeros(cell.state_size))
