"""The base of optimizers: the learning rate, clipping, decay, constraints and the state that files keep."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.variable import Variable
from graphkiln.ir.attributes import Array
from graphkiln.keras._core.configured import Configured, as_config, snake_case
from graphkiln.keras._core.lookup import object_of
from graphkiln.keras._core.scopes import reading
from graphkiln.keras._core.weight import Weight, fill
from graphkiln.keras._training.calls import compiled
from graphkiln.keras._training.lookups import summed, values_of, with_values
from graphkiln.keras._training.schedules import LearningRateSchedule

KEEPS_LEGACY = "legacy"
"""A key beside a saved optimizer's config, which Keras 3 passes over."""


class _Arguments(Configured, module="keras.optimizers"):
    learning_rate: Any = 0.001
    weight_decay: float | None = None
    clipnorm: float | None = None
    clipvalue: float | None = None
    global_clipnorm: float | None = None
    loss_scale_factor: float | None = None
    name: Any = None
    decay: float = 0.0

    _renamed = {"lr": "learning_rate"}
    _only = {"use_ema": False, "gradient_accumulation_steps": None}
    _ignored = ("ema_momentum", "ema_overwrite_frequency", "jit_compile", "is_legacy_optimizer")
    _not_in_keras3 = ("decay",)


class Optimizer(_Arguments, listed=False):
    """A subclass has `update_step`, and may make state in `build` with `add_variable_from_reference`."""

    _is_legacy = False
    """Whether it computes and stores as Keras did before 2.11."""
    _first_value: float = 0.0
    _learning_rate: Any = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "learning_rate" in vars(cls):  # it has given its default, and would hide the property
            del cls.learning_rate

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        vars(self).update(_weights={}, _slots={}, _added=[], _undecayed=set(), _undecayed_names=[])
        return self

    built = False
    _weights: dict[Any, Variable]
    _slots: dict[Any, dict[str, Weight]]
    _added: list[Weight]
    _undecayed: set[Any]
    _undecayed_names: list[str]

    def _converted(self, name: str, value: Any) -> Any:
        return self._defaults[name] if value is None and name in ("learning_rate", "epsilon") else value

    def _prepare(self) -> None:
        if sum(limit is not None for limit in (self.clipnorm, self.clipvalue, self.global_clipnorm)) > 1:
            raise misuse("an optimizer takes only one of clipnorm, clipvalue and global_clipnorm")
        self.name = self.name or snake_case(type(self).__name__)
        self.iterations = state_of(np.int64(0), "iteration")

    @property
    def learning_rate(self) -> Any:
        """A variable, or the value that a schedule has now. Assigning a number to it compiles nothing anew."""
        rate = self._learning_rate
        if isinstance(rate, LearningRateSchedule):
            return rate(self.iterations.read_value())
        return rate() if callable(rate) else rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        if isinstance(value, Mapping) or callable(value):
            self._learning_rate = object_of(LearningRateSchedule, value)
        elif self._learning_rate is None:
            self._learning_rate = value if isinstance(value, Variable) else state_of(np.float32(value), "learning_rate")
        elif isinstance(self._learning_rate, Variable):
            self._learning_rate.assign(ops.cast(value, "float32") if ops.is_tensor(value) else np.float32(value))
        else:
            raise misuse("the learning rate follows a schedule, so it cannot be set; give the optimizer a number")

    lr = learning_rate

    def exclude_from_weight_decay(self, var_list: Iterable[Any] = (), var_names: Iterable[str] = ()) -> None:
        """`var_names` are patterns, which are searched for in the last part of a weight's name."""
        if self.built:
            raise misuse("exclude_from_weight_decay must be called before the optimizer is built")
        self._undecayed, self._undecayed_names = {w._key for w in var_list or ()}, list(var_names or ())

    # State.

    def _slot_groups(self) -> Sequence[Sequence[str]]:
        """The state for each weight. Files go through the groups, and in each through the weights."""
        return ()

    def build(self, variables: Iterable[Variable]) -> None:
        for weight in variables:
            if weight._key not in self._weights:
                self._weights[weight._key] = weight
                first = np.full(weight._stored().shape, self._first_value, weight._spec.dtype)
                names = (name for group in self._slot_groups() for name in group)
                self._slots[weight._key] = {name: state_of(first, f"{weight.name}/{name}") for name in names}
        self.built = True

    def add_variable_from_reference(self, reference_variable: Variable, name: str = "state") -> Weight:
        """Zeros of its shape."""
        self._added.append(state_of(np.zeros_like(reference_variable._stored()), f"{reference_variable.name}/{name}"))
        return self._added[-1]

    def _get_variable_index(self, variable: Variable) -> int:
        """Its place among those that `build` got, under the name that Keras's own subclasses use."""
        return list(self._weights).index(variable._key)

    @property
    def variables(self) -> list[Any]:
        return self._state_for(list(self._weights.values()))

    def _state_for(self, weights: Sequence[Variable]) -> list[Any]:
        """In Keras 3's order."""
        rate = [self._learning_rate] if isinstance(self._learning_rate, Variable) else []
        return [self.iterations, *rate, *self._slots_for(weights, self._slot_groups()), *self._added]

    def _slots_for(self, weights: Sequence[Variable], groups: Iterable[Sequence[str]]) -> list[Weight]:
        return [self._slots[weight._key][name] for group in groups for weight in weights for name in group]

    def _restore(self, weights: Sequence[Variable], arrays: Sequence[Array]) -> bool:
        """Every Keras writes the step, perhaps other scalars, the slots, and perhaps more that are not in use."""
        self.build(weights)
        groups = self._slot_groups()
        if self._is_legacy and reading.is_keras2:
            groups = [[name] for group in groups for name in group]
        slots = [*self._slots_for(weights, groups), *self._added]
        scalars = next((n for n, array in enumerate(arrays) if array.ndim), len(arrays))
        for start in reversed(range(scalars + 1)):
            values = arrays[start : start + len(slots)]
            if [x.shape for x in values] == [x.shape for x in slots]:
                for variable, value in [*zip(slots, values), *zip([self.iterations], arrays[:start])]:
                    fill(variable, value)
                return True
        return False

    # Steps.

    def scale_loss(self, loss: Any) -> Any:
        """What to take the gradients of."""
        return loss * self.loss_scale_factor if self.loss_scale_factor else loss

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> Weight:
        """One step, inside a `gk.function` or outside. A gradient may be None."""
        pairs = list(grads_and_vars)
        self.apply([gradient for gradient, _ in pairs], [weight for _, weight in pairs])
        return self.iterations

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[Variable] | None = None) -> None:
        weights = list(self._weights.values() if trainable_variables is None else trainable_variables)
        if len(grads) != len(weights):
            raise misuse(f"there are {len(grads)} gradients for {len(weights)} variables")
        if weights and all(gradient is None for gradient in grads):
            raise misuse("no variable has a gradient: the loss does not depend on any of them")
        if any(weight._key not in self._weights for weight in weights):
            self.build(weights)
        used = [n for n, gradient in enumerate(grads) if gradient is not None]
        self._step([grads[n] for n in used], [weights[n] for n in used])

    @compiled
    def _step(self, gradients: Sequence[Any], weights: Sequence[Variable]) -> None:
        values = [ops.cast(values_of(g), w.dtype) for g, w in zip(gradients, weights)]
        if self.loss_scale_factor:
            values = [g / self.loss_scale_factor for g in values]
        rate = self._begin_step()
        for given, clipped, weight in zip(gradients, self._clipped(values), weights):
            gradient = summed(with_values(given, clipped), weight)
            if self.global_clipnorm:  # after which Keras has only the sum of the look-ups
                gradient = ops.identity(gradient)
            own_rate = ops.cast(rate, weight.dtype)
            if self.weight_decay and self._decays(weight):
                weight.assign_sub(weight * self.weight_decay * own_rate)
            self.update_step(gradient, weight, own_rate)
            if (constraint := getattr(weight, "constraint", None)) is not None:
                weight.assign(constraint(weight.read_value()))
        self.iterations.assign_add(1)

    def _begin_step(self) -> Any:
        """Work out what all the weights share. It gives the learning rate."""
        rate = ops.cast(self.learning_rate, "float32")
        return rate / (1.0 + self.decay * ops.cast(self.iterations, "float32")) if self.decay else rate

    def _clipped(self, gradients: Sequence[Any]) -> Sequence[Any]:
        if self.global_clipnorm and gradients:
            return list(ops.clip_by_global_norm(gradients, self.global_clipnorm)[0])
        if self.clipnorm:
            return [ops.clip_by_norm(g, self.clipnorm) for g in gradients]
        return [ops.clip_by_value(g, -self.clipvalue, self.clipvalue) if self.clipvalue else g for g in gradients]

    def _decays(self, weight: Variable) -> bool:
        name = weight.name.rpartition("/")[2]
        return weight._key not in self._undecayed and not any(re.search(x, name) for x in self._undecayed_names)

    def update_step(self, gradient: Any, variable: Variable, learning_rate: Any) -> None:
        variable.assign_sub(self._descent(gradient, learning_rate, **self._slots[variable._key]))

    _descent: ClassVar[Any]
    """Takes a gradient, the learning rate and the slots by name. It updates them, and gives what to subtract."""

    def get_config(self) -> dict[str, Any]:
        rate = self._learning_rate
        plain = float(rate.numpy()) if isinstance(rate, Variable) else as_config(rate)
        return super().get_config() | {"learning_rate": plain}

    def _entry(self) -> dict[str, Any]:
        return super()._entry() | ({KEEPS_LEGACY: True} if self._is_legacy else {})


def state_of(value: Any, name: str) -> Weight:
    """Unlike a `gk.Variable`, it may be made in any trace."""
    variable = Weight(np.shape(value), value.dtype, name, trainable=False)
    fill(variable, value)
    return variable
