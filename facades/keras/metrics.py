"""What training reports: as classes, which keep a running result, as functions, and by name."""

from __future__ import annotations

from typing import Any

from graphkiln import ops
from graphkiln.keras._core.configured import snake_case
from graphkiln.keras._training import loss_functions
from graphkiln.keras._training.calls import compiled, own_arguments
from graphkiln.keras._training.confusion import (
    AUC,
    FalseNegatives,
    FalsePositives,
    Precision,
    Recall,
    TrueNegatives,
    TruePositives,
)
from graphkiln.keras._training.loss import Wrapping, as_floats, function_or_object
from graphkiln.keras._training.metric import Mean, MeanOfValues, Metric, Sum


@compiled
def accuracy(y_true: Any, y_pred: Any) -> Any:
    return ops.cast(ops.equal(*as_floats(y_true, y_pred)), "float32")


@compiled
def binary_accuracy(y_true: Any, y_pred: Any, threshold: float = 0.5) -> Any:
    return accuracy(y_true, ops.greater(y_pred, threshold))


@compiled
def categorical_accuracy(y_true: Any, y_pred: Any) -> Any:
    return sparse_categorical_accuracy(ops.argmax(y_true, -1), y_pred)


@compiled
def sparse_categorical_accuracy(y_true: Any, y_pred: Any) -> Any:
    return ops.cast(ops.equal(_labels(y_true, y_pred), ops.argmax(y_pred, -1, "int32")), "float32")


@compiled
def top_k_categorical_accuracy(y_true: Any, y_pred: Any, k: int = 5) -> Any:
    return sparse_top_k_categorical_accuracy(ops.argmax(y_true, -1), y_pred, k)


@compiled
def sparse_top_k_categorical_accuracy(y_true: Any, y_pred: Any, k: int = 5) -> Any:
    labels, rows = _labels(y_true, y_pred), ops.reshape(y_pred, [-1, ops.shape(y_pred)[-1]])
    return ops.reshape(ops.cast(ops.in_top_k(ops.reshape(labels, [-1]), rows, k), "float32"), ops.shape(labels))


@compiled
def cosine_similarity(y_true: Any, y_pred: Any, axis: int = -1) -> Any:
    return -loss_functions.cosine_similarity(y_true, y_pred, axis)


def _labels(y_true: Any, y_pred: Any) -> Any:
    labels = ops.cast(y_true, "int32")
    return ops.squeeze(labels, -1) if len(labels.shape) == len(y_pred.shape) else labels


_RISING = (
    accuracy, binary_accuracy, categorical_accuracy, cosine_similarity, sparse_categorical_accuracy,
    sparse_top_k_categorical_accuracy, top_k_categorical_accuracy,
)  # fmt: skip
_BY_NAME = loss_functions.BY_NAME | {function.__name__: function for function in _RISING}
_BY_NAME |= {"log_cosh_error": loss_functions.log_cosh, "cosine_proximity": cosine_similarity}


def get(identifier: Any) -> Any:
    """A metric, or a function that gives one for each sample, from its name or its config."""
    return function_or_object(Metric, _BY_NAME, identifier)


class MeanMetricWrapper(Wrapping, MeanOfValues):
    """`MeanMetricWrapper(fn, name=None, **its_keywords)`."""

    _function_of = get

    def _prepare(self) -> None:
        super()._prepare()
        self._should_rise = self.fn in _RISING if self.fn in _BY_NAME.values() else None

    def _values(self, y_true: Any, y_pred: Any) -> Any:
        return self.fn(y_true, y_pred, **self._options)


class _OfFunction(MeanOfValues):
    """Of the one that has its name."""

    _ignored = ("fn",)
    _function: Any

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__ == __name__:
            function = _BY_NAME[snake_case(cls.__name__)]
            cls._function, cls._should_rise = staticmethod(function), function in _RISING

    def _values(self, y_true: Any, y_pred: Any) -> Any:
        return self._function(y_true, y_pred, **own_arguments(self, Metric))


class Accuracy(_OfFunction): ...


class CategoricalAccuracy(_OfFunction): ...


class SparseCategoricalAccuracy(_OfFunction): ...


class MeanSquaredError(_OfFunction): ...


class MeanAbsoluteError(_OfFunction): ...


class MeanAbsolutePercentageError(_OfFunction): ...


class MeanSquaredLogarithmicError(_OfFunction): ...


class Poisson(_OfFunction): ...


class KLDivergence(_OfFunction): ...


class Hinge(_OfFunction): ...


class SquaredHinge(_OfFunction): ...


class CategoricalHinge(_OfFunction): ...


class LogCoshError(_OfFunction):
    name: Any = "logcosh"


class BinaryAccuracy(_OfFunction):
    name: Any = None
    dtype: Any = None
    threshold: float = 0.5


class TopKCategoricalAccuracy(_OfFunction):
    k: int = 5


class SparseTopKCategoricalAccuracy(_OfFunction):
    k: int = 5
    _only = {"from_sorted_ids": False}


class CosineSimilarity(_OfFunction):
    name: Any = None
    dtype: Any = None
    axis: int = -1


class BinaryCrossentropy(_OfFunction):
    name: Any = None
    dtype: Any = None
    from_logits: bool = False
    label_smoothing: float = 0.0


class CategoricalCrossentropy(_OfFunction):
    name: Any = None
    dtype: Any = None
    from_logits: bool = False
    label_smoothing: float = 0.0
    axis: int = -1


class SparseCategoricalCrossentropy(_OfFunction):
    name: Any = None
    dtype: Any = None
    from_logits: bool = False
    ignore_class: int | None = None
    axis: int = -1

    _not_in_keras3 = ("ignore_class",)


class RootMeanSquaredError(MeanOfValues):
    _should_rise = False

    def _values(self, y_true: Any, y_pred: Any) -> Any:
        return ops.squared_difference(*as_floats(y_true, y_pred))

    def result(self) -> Any:
        return ops.sqrt(super().result())


globals().update(_BY_NAME)
__all__ = ["AUC", "FalseNegatives", "FalsePositives", "Mean", "Metric", "Precision", "Recall", "Sum", "TrueNegatives"]
__all__ += ["TruePositives", "get", *(name for name in Metric._builtin if name not in __all__), *_BY_NAME]
