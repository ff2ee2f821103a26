"""Layers that run a cell over a sequence."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from graphkiln import ops
from graphkiln._composites import RaggedTensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import moved, rank_of
from graphkiln._tracing.variable import Variable
from graphkiln.ir import limits
from graphkiln.keras._core.configured import snake_case
from graphkiln.keras._core.masks import mask_of
from graphkiln.keras._core.structures import each, flat
from graphkiln.keras.layers._base import Builtin, as_mask, listed, padded
from graphkiln.keras.layers._sequences import cells
from graphkiln.keras.layers._sequences.scanning import Scan


class OverSteps(Builtin, listed=False):
    """What a recurrent layer shares with a pair of them."""

    num_constants: int = 0

    _not_in_keras3 = ("num_constants",)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Keras 2 saves the states and the constants as further inputs. Nested inputs are a tuple or a dict."""
        kwargs = {name: value for name, value in kwargs.items() if value is not None}
        if len(args) == 1 and isinstance(inputs := args[0], list) and inputs:
            end = len(inputs) - self.num_constants
            further = {"initial_state": inputs[1:end], "constants": inputs[end:]}
            args, kwargs = (inputs[0],), kwargs | {name: items for name, items in further.items() if items}
        return super().__call__(*args, **kwargs)

    def _steps(self, xs: Any, mask: Any, initial_state: Any) -> tuple[Any, Any]:
        """The sequence as a dense tensor, and its mask. Given a state, Keras 3 takes only a mask that is passed too."""
        if isinstance(xs, RaggedTensor):
            return (dense := padded(xs)), mask_of(dense)
        mask = next(iter(flat(mask)), None)
        is_implied = initial_state is not None and mask is not None and mask is mask_of(xs)
        return xs, None if is_implied and not self._follows_rule_before(3) else mask

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return self._mask_of_steps(next(iter(flat(mask)), None)) if vars(self)["return_sequences"] else None


class Recurrent(OverSteps, listed=False):
    return_sequences: bool = False
    return_state: bool = False
    go_backwards: bool = False
    stateful: bool = False
    unroll: bool = False
    zero_output_for_mask: bool = False
    time_major: bool = False

    _ignored: ClassVar[tuple[str, ...]] = ("use_cudnn",)
    _not_in_keras3 = ("time_major",)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        length, width = kwargs.pop("input_length", None), kwargs.pop("input_dim", None)
        if width is not None:
            kwargs.setdefault("input_shape", (length, width))
        self._states: list[Variable] = []
        super().__init__(*args, **kwargs)

    @property
    def _cell(self) -> Any:
        return vars(self)["cell"]

    @property
    def states(self) -> list[Variable]:
        """What a stateful layer keeps between calls. They are not among its weights."""
        return list(self._states)

    def reset_states(self, states: Any = None) -> None:
        """To zeros, or to these arrays."""
        values = [np.zeros_like(state.numpy()) for state in self._states] if states is None else flat(states)
        if (shapes := list(map(np.shape, values))) != (wanted := [state.shape for state in self._states]):
            raise misuse(f"the layer '{self.name}' has states of shapes {wanted}, but got {shapes}")
        for state, value in zip(self._states, values):
            state.assign(np.asarray(value, state.dtype))

    reset_state = reset_states

    def build(self, input_shape: Any) -> None:
        """Another cell is built by its first call."""
        shape = input_shape[0] if isinstance(input_shape[0], list | tuple) else input_shape
        if isinstance(self._cell, cells.Cell):
            self._require_rank(shape, getattr(self, "_rank", 0) + 3)
            if not self._cell.built:
                self._cell.build((shape[self.time_major], *shape[2:]))

    def call(
        self, sequences: Any, initial_state: Any = None, mask: Any = None, training: bool | None = None,
        constants: Any = None,
    ) -> Any:  # fmt: skip
        xs, mask = self._steps(sequences, mask, initial_state)
        given = None if initial_state is None else flat(initial_state)
        start = _Start(self, given)
        flags = None if mask is None else self._by_step(as_mask(mask))
        scan = Scan(start, flags, self.zero_output_for_mask, None if constants is None else listed(constants), training)
        y, states = scan.run(self._cell, each(xs, self._by_step), self.return_sequences)
        start.finish(flat(states))
        y, states = each((y, states), lambda x: ops.cast(x, self.compute_dtype) if x.dtype.kind in "fV" else x)
        if self.return_sequences and not self.time_major:
            y = each(y, lambda x: moved(x, [1], 0))
        if self.return_sequences and isinstance(sequences, RaggedTensor):
            y = RaggedTensor(ops.boolean_mask(y, moved(flags, [1], 0)), sequences.row_splits)
        return [y, *states] if self.return_state else y

    def _by_step(self, x: Any) -> Any:
        """With time as the first axis, in the order of the loop."""
        self._require(rank_of(x) > 1, "input and mask", "of a batch and of steps", x.shape)
        x = x if self.time_major else moved(x, [1], 0)
        return ops.reverse(x, [0]) if self.go_backwards else x


class _Start:
    """Turns each of a cell's zero states into the one that was given, or kept from the last call."""

    def __init__(self, layer: Recurrent, given: list[Any] | None) -> None:
        self._layer, self._given, self._count = layer, given, 0
        if given is not None and layer._states and layer._follows_rule_before(3):  # then they count only after a reset
            is_used = ops.reduce_any([ops.reduce_any(ops.not_equal(state, 0)) for state in layer._states])
            self._given = [
                ops.where(is_used, state, ops.cast(x, state.dtype)) for state, x in zip(layer._states, given)
            ]

    def __call__(self, zeros: Any) -> Any:
        layer, position = self._layer, self._count
        self._count += 1
        if layer.stateful and position == len(layer._states):
            layer._require(
                None not in zeros.shape, "state", "of a known shape; give the input a batch_size", zeros.shape
            )
            limits.check_allocation(math.prod(zeros.shape) * zeros.dtype.itemsize, f"the state of '{layer.name}'")
            with ops.init_scope():
                layer._states.append(Variable(np.zeros(zeros.shape, zeros.dtype), False, name=f"{layer.name}/state"))
        sources = layer._states if self._given is None else self._given
        if position >= len(sources):
            return zeros
        return ops.ensure_shape(ops.cast(sources[position], zeros.dtype), zeros.shape)

    def finish(self, states: list[Any]) -> None:
        if self._given is not None and len(self._given) != len(states):
            raise misuse(f"the cell has {len(states)} states, but initial_state has {len(self._given)}")
        for variable, state in zip(self._layer._states, states):
            variable.assign(ops.stop_gradient(state))


class RNN(Recurrent):
    """`cell` is any layer with a `state_size` and a `call(inputs, states)`, or a list of them."""

    cell: Any

    def _prepare(self) -> None:
        self.cell = cells.cell_of(self.cell)


class _WithOwnCell(Recurrent):
    _cell_type: ClassVar[type[cells.Cell]]

    def _prepare(self) -> None:
        super()._prepare()
        kind = self._cell_type
        arguments = {name: getattr(self, name) for name in kind._defaults if name != "activity_regularizer"}
        self.cell = kind(**arguments | {"name": snake_case(kind.__name__), "dtype": self.dtype_policy})

    def _children(self) -> Mapping[str, Any]:
        return {"cell": self.cell}


class SimpleRNN(cells.SimpleArguments, _WithOwnCell):
    _cell_type = cells.SimpleRNNCell


class GRU(cells.GRUArguments, _WithOwnCell):
    _cell_type = cells.GRUCell


class LSTM(cells.LSTMArguments, _WithOwnCell):
    _cell_type = cells.LSTMCell


class _ConvLSTM(_WithOwnCell, cells.ConvLSTMArguments):
    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"

    _cell_type = cells.ConvLSTMCell


class ConvLSTM1D(_ConvLSTM):
    _rank = 1


class ConvLSTM2D(_ConvLSTM):
    _rank = 2


class ConvLSTM3D(_ConvLSTM):
    _rank = 3


class _CuDNNGRU:
    """It is read as the `GRU` that computes the same, whose cell knows cuDNN's weights by their shapes."""

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> GRU:
        return GRU.from_config({**config, "reset_after": True})


Builtin._builtin |= {"CuDNNLSTM": LSTM, "CuDNNGRU": _CuDNNGRU}
