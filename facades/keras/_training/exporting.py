"""`Model.export`: graphs to serve, to evaluate and to train, laid out as TensorFlow 1.15's Keras did."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphkiln import ops
from graphkiln._composites import parts_of as value_parts
from graphkiln._spec import TensorSpec, UsageError
from graphkiln._tracing import nest
from graphkiln._tracing.export import Call, MetaGraph, Signature, export_graphs
from graphkiln._tracing.function import Function
from graphkiln.ir.errors import OpError, UnimplementedError
from graphkiln.keras._core.masks import mask_of, with_mask
from graphkiln.keras._core.policy import is_float
from graphkiln.keras._core.scopes import calling
from graphkiln.keras._core.structures import flat, is_composite, like, only
from graphkiln.keras._models.graph import names_of
from graphkiln.keras._training.objective import Tracked, takes_labels
from graphkiln.keras._training.trainer import Trainer


def export(model: Trainer, folder: Path, serving_only: bool) -> None:
    """A model that can be served is exported, whatever is wrong with its training."""
    exporter = _Exporter(model)
    graphs = [exporter.serving()]
    if model.compiled and not serving_only:
        try:
            graphs.append(exporter.evaluating())
            graphs += [exporter.training()] if model.optimizer is not None and model.trainable_weights else []
        except (UnimplementedError, UsageError) as error:
            _warn(("eval", "train")[len(graphs) - 1 :], error)
        model.reset_metrics()
    try:
        export_graphs(graphs, folder)
    except UnimplementedError as error:
        export_graphs(graphs[:1], folder)
        _warn(("eval", "train"), error)


def _warn(left_out: Sequence[str], error: OpError) -> None:
    warnings.warn(f"the export has no {' or '.join(left_out)} graph: {error.reason}", stacklevel=4)


class _Exporter:
    """Functions take and give tensors by name. `_specs` has the spec of each name so far."""

    def __init__(self, model: Trainer) -> None:
        self._gradients: nest.Structure = None
        self._model, self._graph = model, model._as_graph()
        self._inputs, self._outputs = names_of(self._graph.inputs), model._names_for(self._graph.outputs)
        self._specs: dict[str, Any] = {name: x.type_spec for name, x in zip(self._inputs, flat(self._graph.inputs))}

    def _call(self, function: Callable[[Mapping[str, Any]], Mapping[str, Any]], taken: list[str]) -> Call:
        """A sparse or ragged tensor becomes its parts, such as NAME_values."""
        inputs: list[str] = []
        outputs: list[str] = []

        def step(*values: Any) -> list[Any]:
            given = dict(zip(taken, values))
            inputs[:] = [name for key, value in given.items() for name in _parts(key, value)]
            with calling.set(losses=[]):
                results = {n: y for key, value in function(given).items() for n, y in _parts(key, value).items()}
            outputs[:] = results
            return list(results.values())

        concrete = Function(step, [self._specs[name] for name in taken]).get_concrete_function()
        self._specs |= {n: TensorSpec(y.shape, y.dtype) for n, y in zip(outputs, concrete.outputs) if n not in taken}
        return Call(concrete, inputs, outputs)

    def _x(self, given: Mapping[str, Any]) -> Any:
        return like(self._graph.inputs, [given[name] for name in self._inputs])

    def serving(self) -> MetaGraph:
        def predict(given: Mapping[str, Any]) -> dict[str, Any]:
            with calling.set(losses=None):
                return dict(zip(self._outputs, flat(self._model(self._x(given), training=False))))

        call = self._call(predict, self._inputs)
        return MetaGraph(["serve"], dict.fromkeys(("serving_default", "serve"), Signature([call], call.outputs)))

    def evaluating(self) -> MetaGraph:
        calls, outputs = self._supervised(training=False)
        step = getattr(self._model.optimizer, "iterations", None)
        return MetaGraph(["eval"], {"eval": Signature(calls, outputs, "tensorflow/supervised/eval")}, step)

    def training(self) -> MetaGraph:
        """As in TensorFlow 1, `train` only reports, and the train op trains. `train_step` does both in one call."""
        optimizer, weights = self._model._usable_optimizer(), self._model.trainable_weights
        if type(self._model).train_step is not Trainer.train_step:
            raise UnimplementedError("the model has a train_step of its own; export that with gk.export_saved_model")
        calls, outputs = self._supervised(training=True)

        def descend(given: Mapping[str, Any]) -> dict[str, Any]:
            optimizer.apply(nest.rebuild(self._gradients, given.values()), weights)
            return {"global_step": optimizer.iterations.read_value()}

        update = self._call(descend, [name for name in calls[0].outputs if name.startswith("gradients/")])
        signatures = {
            "train": Signature([*calls, update], outputs, "tensorflow/supervised/training", "global_step"),
            "train_step": Signature([calls[0], update], ["loss", "global_step"]),
        }
        return MetaGraph(["train"], signatures, optimizer.iterations)

    def _supervised(self, training: bool) -> tuple[list[Call], list[str]]:
        model, objective, targets = self._model, self._model._compiled_objective(), self._targets()

        def forward(given: Mapping[str, Any]) -> dict[str, Any]:
            x, y = self._x(given), only([given.get(f"{name}_target") for name in self._outputs])
            y_pred = model(x, training=training)
            results = {"loss": model.compute_loss(x, y, y_pred, None)}
            objective.match_metrics(self._outputs, y, y_pred)
            for name, output in zip(self._outputs, flat(y_pred)):
                results |= {f"predictions/{name}": output, f"masks/{name}": mask_of(output)}
            if training:
                slopes, self._gradients = nest.flatten(model._weight_gradients(results["loss"]))
                results |= {f"gradients/{n}": slope for n, slope in enumerate(slopes)}
            return {name: value for name, value in results.items() if value is not None}

        calls = [self._call(forward, [*self._inputs, *targets])]
        calls += [call for tracked in objective.tracked for call in self._metric(tracked, calls[0])]
        hidden = ("masks/", "gradients/")
        return calls, [name for call in calls for name in call.outputs if not name.startswith(hidden)]

    def _targets(self) -> list[str]:
        """Like the outputs; or for a sparse cross-entropy, an int32 in the place of each row."""
        objective, specs = self._model._compiled_objective(), {}
        for name, y, loss in zip(self._outputs, flat(self._graph.outputs), objective.losses_given(self._outputs)):
            if loss is not None or objective.has_metrics(self._outputs, name):
                dtype = "float32" if is_float(y.dtype) and y.dtype.itemsize < 4 else y.dtype
                spec = TensorSpec(y.shape[:-1], "int32") if takes_labels(loss) else TensorSpec(y.shape, dtype)
                specs[f"{name}_target"] = spec
        self._specs |= specs
        return list(specs)

    def _metric(self, tracked: Tracked, forward: Call) -> list[Call]:
        name, metric, output = f"metrics/{tracked.name}", tracked.metric, self._outputs[tracked.position]
        target, prediction, mask = f"{output}_target", f"predictions/{output}", f"masks/{output}"

        def update(given: Mapping[str, Any]) -> dict[str, Any]:
            metric.update_state(given[target], with_mask(given[prediction], given.get(mask)))
            return {f"{name}/update_op": metric.result()}

        return [
            self._call(update, [target, prediction, *[mask] * (mask in forward.outputs)]),
            self._call(lambda _: {f"{name}/value": metric.result()}, []),
        ]


def _parts(name: str, value: Any) -> dict[str, Any]:
    if not is_composite(value):
        return {name: ops.convert_to_tensor(value)}
    labels = {id(part): label for label, part in (value_parts(value) or {}).items()}
    return {f"{name}_{labels[id(part)]}": part for part in nest.flatten(value)[0]}
