"""The half of a layer that owns weights and other layers."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.variable import Variable
from graphkiln.ir.attributes import Array
from graphkiln.keras import constraints, initializers, regularizers
from graphkiln.keras._core.compiled import Edits
from graphkiln.keras._core.configured import Configured, is_builtin
from graphkiln.keras._core.policy import Policy, is_float, policy_of
from graphkiln.keras._core.scopes import calling, reading
from graphkiln.keras._core.weight import Weight, fill

_ROLES = {"initializer": initializers, "regularizer": regularizers, "constraint": constraints}
_BOOKKEEPING = frozenset({"_own_weights", "_nodes", "_given", "_built_for", "_losses", "_first_weights", "_states"})


class Weighted(Configured, listed=False):
    """Its attributes say what it owns, and `Compiled` hears of each change to them."""

    name: str = ""
    trainable: bool = True
    dtype: Any = None

    _own_weights: list[Variable]
    """As files order them: first those that were made trainable, of which there are `_made_trainable`."""
    _made_trainable: int
    _revision: int
    _more_in_hdf5 = 0
    """How many arrays an HDF5 file has for it after its weights, such as a vocabulary."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """The state is made here, so that a subclass may set attributes before it calls `__init__`."""
        self = super().__new__(cls)
        vars(self).update(_own_weights=[], _made_trainable=0, _revision=0)
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.built = False
        super().__init__(*args, **kwargs)
        vars(self)["_revision"] = 0

    def _converted(self, name: str, value: Any) -> Any:
        if name == "dtype":
            self.dtype_policy: Policy = policy_of(value)
            return self.dtype_policy.variable_dtype
        return family.get(value) if (family := _ROLES.get(name.rpartition("_")[2])) else value

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Variable) and not any(value is weight for weight in self._own_weights):
            self._track(value)
        if name == "trainable" and name in vars(self):
            for layer in self._sublayers():
                layer.trainable = value
        if vars(self).get(name, value) is not value and calling.compute_dtype is None:
            if not name.startswith("_") or isinstance(value, numbers.Number | str):
                self._edited()
            value = self._converted(name, value) if name == "activation" and name in self._defaults else value
        super().__setattr__(name, value)

    def _edited(self) -> None:
        Edits.count += 1
        vars(self)["_revision"] = Edits.count

    def _track(self, weight: Variable) -> None:
        self._own_weights.insert(self._made_trainable if weight.trainable else len(self._own_weights), weight)
        vars(self)["_made_trainable"] += weight.trainable

    @property
    def compute_dtype(self) -> str:
        return self.dtype_policy.compute_dtype

    @property
    def variable_dtype(self) -> str:
        return self.dtype_policy.variable_dtype

    def add_weight(
        self, *args: Any, name: str | None = None, shape: Sequence[int] | None = None, initializer: Any = None,
        dtype: Any = None, trainable: bool | None = True, regularizer: Any = None, constraint: Any = None,
        autocast: bool = True, aggregation: Any = None,
    ) -> Weight:  # fmt: skip
        """By position it takes Keras 3's first arguments, or Keras 2's, which start with the name."""
        is_named = bool(args) and isinstance(args[0], str)
        order = (
            ("name", "shape", "dtype", "initializer") if is_named else ("shape", "initializer", "dtype", "trainable")
        )
        if len(args) > len(order):
            raise misuse(f"add_weight takes {', '.join(order)} by position, and the rest by keyword")
        given = dict(zip(order, args))
        name, shape, dtype = given.get("name", name), given.get("shape", shape), given.get("dtype", dtype)
        initializer, trainable = given.get("initializer", initializer), given.get("trainable", trainable)
        dtype = dtype or (self.variable_dtype if is_float(self.variable_dtype) else "float32")
        weight = Weight(
            () if shape is None else (shape,) if isinstance(shape, int) else tuple(shape), dtype,
            f"{self.name}/{name or f'variable_{len(self._own_weights)}'}", trainable is not False,
            autocasts=autocast, regularizer=regularizers.get(regularizer), constraint=constraints.get(constraint),
        )  # fmt: skip
        if not reading.weights_follow:
            draw = initializers.get(initializer or ("glorot_uniform" if is_float(dtype) else "zeros"))
            with ops.init_scope():
                fill(weight, draw(weight.shape, dtype=weight.dtype))
        self._track(weight)
        return weight

    def _weight(self, name: str, *shape: Any, **options: Any) -> Weight:
        """A weight with the initializer, regularizer and constraint that are named after it."""
        roles: dict[str, Any] = {role: getattr(self, f"{name}_{role}", None) for role in _ROLES}
        return self.add_weight(name=name, shape=shape, **roles | options)

    def _children(self) -> Mapping[str, Any]:
        """The attributes that may hold layers, alone or in containers, under their names in a `.keras` file."""
        return {name: item for name, item in vars(self).items() if name not in _BOOKKEEPING}

    def _sublayers(self) -> list[Any]:
        return distinct(_among(list(self._children().values()), Weighted))

    def _all_layers(self) -> list[Any]:
        """Itself, and all below it, each once."""
        found: dict[int, Weighted] = {}
        pending = [self]
        while pending:
            if id(layer := pending.pop()) not in found:
                found[id(layer)] = layer
                pending += reversed(layer._sublayers())
        return list(found.values())

    def _own(self) -> list[Variable]:
        """Its own weights, with the plain variables that a user's layer holds in containers."""
        held = () if is_builtin(type(self)) else _among(list(self._children().values()), Variable)
        return distinct([*self._own_weights, *(x for x in held if not isinstance(x, Weight))])

    @property
    def weights(self) -> list[Any]:
        return distinct(weight for layer in self._all_layers() for weight in layer._own())

    @property
    def trainable_weights(self) -> list[Any]:
        if not self.trainable:
            return []
        inner = (weight for layer in self._sublayers() for weight in layer.trainable_weights)
        return distinct([*(weight for weight in self._own() if weight.trainable), *inner])

    @property
    def non_trainable_weights(self) -> list[Any]:
        trainable = set(map(id, self.trainable_weights))
        return [weight for weight in self.weights if id(weight) not in trainable]

    variables, trainable_variables, non_trainable_variables = weights, trainable_weights, non_trainable_weights

    def get_weights(self) -> list[Array]:
        return [np.array(weight) for weight in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Nothing changes unless all fit."""
        own, wanted = self.weights, [weight.shape for weight in self.weights]
        if (shapes := list(map(np.shape, weights))) != wanted:
            raise misuse(f"the layer '{self.name}' has {len(own)} weights, of shapes {wanted}, but got {shapes}")
        for weight, value in zip(own, weights):
            fill(weight, value)

    def count_params(self) -> int:
        if not self.built:
            raise misuse(f"the layer '{self.name}' is not built yet, so it has no weights to count")
        return sum(weight.shape.num_elements() for weight in self.weights)

    # For files.

    def _stored_name(self) -> str:
        """The class that its weights are filed under in a `.keras` file."""
        return type(self).__name__

    def save_own_variables(self, store: dict[str, Any]) -> None:
        store.update((str(position), weight._stored()) for position, weight in enumerate(self._own()))

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        own = self._own()
        if set(store) != set(map(str, range(len(own)))):
            raise misuse(f"it has {len(own)} weights, but the file has {len(store)} for it")
        for position, weight in enumerate(own):
            fill(weight, store[str(position)])

    def _assets(self) -> dict[str, bytes]:
        """The files that it keeps in a `.keras` archive, by name."""
        return {}

    def _load_assets(self, assets: Mapping[str, bytes]) -> None:
        pass

    def _from_hdf5(self, arrays: list[Array], backend: str) -> list[Array]:
        """Given the next of an HDF5 file's arrays, which are its own, the values of its own weights."""
        return arrays


def _among(container: Any, kind: type) -> Iterator[Any]:
    if isinstance(container, dict):
        container = [container[key] for key in (sorted(container, key=str) if reading.is_keras2 else container)]
    for item in container:
        if isinstance(item, kind):
            yield item
        elif isinstance(item, list | tuple | dict):
            yield from _among(item, kind)


def distinct(items: Iterable[Any]) -> list[Any]:
    return list({id(item): item for item in items}.values())
