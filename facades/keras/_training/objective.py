"""The losses and metrics that `compile` was given, matched with a model's outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln.keras import losses, metrics
from graphkiln.keras._core.configured import as_config
from graphkiln.keras._core.lookup import Absent
from graphkiln.keras._core.structures import flat, only

_BY_SHAPES = {"accuracy": "accuracy", "acc": "accuracy", "crossentropy": "crossentropy", "ce": "crossentropy"}


class Tracked(NamedTuple):
    """A metric of the output at `position`."""

    name: str
    metric: Any
    position: int
    is_weighted: bool


class Objective:
    """What it is given is looked up at once, and matched with the outputs when their shapes are first seen."""

    def __init__(self, loss: Any, loss_weights: Any, plain: Any, weighted: Any) -> None:
        self._given = {
            "loss": _looked_up(loss, losses.get),
            "loss_weights": loss_weights,
            "metrics": _looked_up(plain, metrics.get),
            "weighted_metrics": _looked_up(weighted, metrics.get),
        }
        self.mean = metrics.Mean("loss")
        self.tracked: list[Tracked] = []
        self.loss_means: dict[int, metrics.Mean] = {}
        self._losses: list[Any] | None = None
        self._has_metrics = False

    def get_config(self, names: Sequence[str]) -> dict[str, Any]:
        """In the forms that Keras 3 takes."""
        config = dict(self._given)
        for role in ("metrics", "weighted_metrics"):
            lists = self._metric_lists(role, names)
            config[role] = config[role] if isinstance(config[role], Mapping) else only(lists) if any(lists) else None
        return {role: as_config(item) for role, item in config.items()}

    def losses_given(self, names: Sequence[str]) -> list[Any]:
        return for_each_output(self._given["loss"], names, "loss")

    def has_metrics(self, names: Sequence[str], name: str) -> bool:
        return any(self._metric_lists(role, names)[names.index(name)] for role in ("metrics", "weighted_metrics"))

    def loss(self, names: Sequence[str], y: Any, y_pred: Any, sample_weight: Any) -> list[Any]:
        """The weighted loss of each output that has one."""
        cases, factors = (
            _cases(names, y, y_pred, sample_weight),
            for_each_output(self._given["loss_weights"], names, "loss_weights"),
        )
        if self._losses is None:
            self._losses = [
                _loss(given, name, *case[:2]) for given, name, case in zip(self.losses_given(names), names, cases)
            ]
            used = [n for n, loss in enumerate(self._losses) if loss is not None]
            self.loss_means = {n: metrics.Mean(f"{names[n]}_loss") for n in used if len(names) > 1}
        terms = []
        for n, (loss, (target, output, weights), factor) in enumerate(zip(self._losses, cases, factors)):
            if loss is not None:
                value = loss(_required(target, names[n]), output, weights)
                if n in self.loss_means:
                    self.loss_means[n].update_state(ops.reduce_mean(value), rows_of(output))
                terms.append(value if factor is None else value * factor)
        return terms

    def match_metrics(self, names: Sequence[str], y: Any, y_pred: Any) -> None:
        if self._has_metrics:
            return
        cases, tracked = _cases(names, y, y_pred, None), list[Tracked]()
        for role in ("metrics", "weighted_metrics"):
            for n, given in ((n, x) for n, own in enumerate(self._metric_lists(role, names)) for x in own):
                metric = _metric(given, _required(cases[n][0], names[n]), cases[n][1])
                if any(metric is other.metric for other in tracked):
                    metric = type(metric).from_config(metric.get_config())
                stem, taken = f"{names[n]}_" * (len(names) > 1), [other.name for other in tracked]
                stem += "weighted_" * (role != "metrics" and stem + metric.name in taken) + metric.name
                name = next(x for k in range(len(taken) + 1) if (x := f"{stem}_{k}" if k else stem) not in taken)
                tracked.append(Tracked(name, metric, n, role != "metrics"))
        self.tracked, self._has_metrics = tracked, True

    def update_metrics(self, names: Sequence[str], y: Any, y_pred: Any, sample_weight: Any) -> None:
        self.match_metrics(names, y, y_pred)
        cases = _cases(names, y, y_pred, sample_weight) if self.tracked else []
        for _, metric, position, is_weighted in self.tracked:
            target, output, weights = cases[position]
            metric.update_state(target, output, **({"sample_weight": weights} if is_weighted else {}))

    def _metric_lists(self, role: str, names: Sequence[str]) -> list[list[Any]]:
        """A flat list is for every output, unless it has an item for each."""
        given = self._given[role]
        if isinstance(given, list | tuple) and (len(names) == 1 or len(given) != len(names)):
            if len(names) > 1 and any(isinstance(item, list | tuple) for item in given):
                raise misuse(f"{role} has {len(given)} lists, but the outputs are {', '.join(names)}")
            return [flat(given)] * len(names)
        return list(map(flat, for_each_output(given, names, role)))


def for_each_output(given: Any, names: Sequence[str], role: str) -> list[Any]:
    """From a dict by name, a list in order, or one for all."""
    if isinstance(given, Mapping):
        if unknown := [key for key in given if key not in names]:
            raise misuse(f"{role} has an entry '{unknown[0]}', but the outputs are {', '.join(names)}")
        return [given.get(name) for name in names]
    if not isinstance(given, list | tuple):
        return [given] * len(names)
    if len(given) != len(names):
        raise misuse(f"{role} has {len(given)} entries, but there are {len(names)} outputs: {', '.join(names)}")
    return list(given)


def rows_of(data: Any) -> Any:
    x = flat(data)[0]
    if hasattr(x, "row_splits"):
        return ops.size(x.row_splits) - 1
    return x.dense_shape[0] if hasattr(x, "dense_shape") else ops.shape(x)[0] if x.shape else 1


def _cases(names: Sequence[str], y: Any, y_pred: Any, sample_weight: Any) -> list[tuple[Any, Any, Any]]:
    """The target, the output and the weights of each output. One output's target may be any structure."""
    is_whole = len(names) == 1 and not (isinstance(y, Mapping) and names[0] in y)
    targets = [only(y)] if is_whole else for_each_output(y, names, "y")
    return list(zip(targets, flat(y_pred), for_each_output(sample_weight, names, "sample_weight"), strict=True))


def _required(target: Any, name: str) -> Any:
    if target is None:
        raise misuse(f"the data has no target for the output '{name}'")
    return target


def _looked_up(given: Any, get: Any) -> Any:
    """Names stay, since logs show them as they were spelled."""
    if isinstance(given, list | tuple):
        return [_looked_up(item, get) for item in given]
    if isinstance(given, Mapping) and "class_name" not in given:
        return {key: _looked_up(item, get) for key, item in given.items()}
    if not isinstance(given, str):
        return get(given)
    return given if given.lower() in _BY_SHAPES else _Named(given, get(given))


class _Named:
    def __init__(self, name: str, thing: Any) -> None:
        self.name, self.thing = name, thing

    def _entry(self) -> Any:
        return self.name if isinstance(entry := as_config(self.thing), str) or isinstance(self.thing, Absent) else entry


def _name_and_thing(given: Any, get: Any, target: Any, output: Any) -> tuple[str, Any]:
    if isinstance(given, _Named):
        return given.name, given.thing
    if not isinstance(given, str):
        return getattr(given, "name", None) or getattr(given, "__name__", type(given).__name__), given
    is_sparse = len(target.shape) < len(output.shape) or target.shape[-1] == 1
    kind = "binary" if output.shape[-1] == 1 or len(output.shape) == 1 else "sparse_" * is_sparse + "categorical"
    return given, get(f"{kind}_{_BY_SHAPES[given.lower()]}")


def _loss(given: Any, output_name: str, target: Any, output: Any) -> Any:
    if given is None:
        return None
    name, loss = _name_and_thing(given, losses.get, _required(target, output_name), output)
    return loss if isinstance(loss, losses.Loss) else losses.LossFunctionWrapper(loss, name=name)


def _metric(given: Any, target: Any, output: Any) -> Any:
    name, metric = _name_and_thing(given, metrics.get, target, output)
    if not isinstance(metric, metrics.Metric):
        return metrics.MeanMetricWrapper(metric, name=name)
    metric.name = name
    return metric


def takes_labels(given: Any) -> bool:
    """Whether a loss, as `Objective.losses_given` has it, takes the numbers of classes."""
    loss = given.thing if isinstance(given, _Named) else given
    function = getattr(loss, "fn", getattr(loss, "_function", loss))
    return function is losses.sparse_categorical_crossentropy
