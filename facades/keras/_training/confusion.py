"""Metrics that count right and wrong answers at thresholds."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._spec import shapes_fit
from graphkiln._tracing.errors import misuse
from graphkiln.keras._training.loss import EPSILON, leading, same_rank
from graphkiln.keras._training.metric import Metric

_COUNTS = ("true_positives", "false_positives", "true_negatives", "false_negatives")


class _Counting(Metric):
    """`_counts` has a variable for each of `_COUNTS`, with an element for each of `_levels`."""

    def _prepare(self) -> None:
        self._levels = np.array(self._chosen_levels(), self.dtype)
        self._counts = [self.add_weight(name=name, shape=self._levels.shape) for name in _COUNTS]
        vars(self).update(zip(_COUNTS, self._counts))

    def _chosen_levels(self) -> Any:
        raise NotImplementedError

    def _chosen(self, y_true: Any, y_pred: Any, weights: Any) -> tuple[Any, ...]:
        return y_true, y_pred, weights

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        y_true, y_pred = same_rank(ops.cast(y_true, self.dtype), ops.cast(y_pred, self.dtype))
        if not shapes_fit(y_true.shape, y_pred.shape):
            raise misuse(f"'{self.name}' needs targets of the output's shape {y_pred.shape}, got {y_true.shape}")
        weights = ops.ones_like(y_pred)
        if sample_weight is not None:
            weights *= leading(ops.cast(sample_weight, self.dtype), weights)
        y_true, y_pred, weights = (ops.reshape(x, [-1]) for x in self._chosen(y_true, y_pred, weights))
        is_said, is_so = y_pred > self._levels[:, None], ops.not_equal(y_true, 0.0)
        for count, cases in zip(self._counts, (is_said & is_so, is_said & ~is_so, ~is_said & ~is_so, ~is_said & is_so)):
            count.assign_add(ops.reduce_sum(ops.where(cases, weights, 0.0), 1))

    def _share(self, part: int, rest: int) -> Any:
        return ops.divide_no_nan(self._counts[part], self._counts[part] + self._counts[rest])


class _Count(_Counting):
    thresholds: Any = None

    def _chosen_levels(self) -> Any:
        return np.ravel(0.5 if self.thresholds is None else self.thresholds)

    def _at_levels(self) -> Any:
        raise NotImplementedError

    def result(self) -> Any:
        values = self._at_levels()
        return values[0] if len(self._levels) == 1 else ops.identity(values)


class TruePositives(_Count):
    def _at_levels(self) -> Any:
        return self._counts[0]


class FalsePositives(_Count):
    def _at_levels(self) -> Any:
        return self._counts[1]


class TrueNegatives(_Count):
    def _at_levels(self) -> Any:
        return self._counts[2]


class FalseNegatives(_Count):
    def _at_levels(self) -> Any:
        return self._counts[3]


class _Share(_Count):
    thresholds: Any = None
    top_k: int | None = None
    class_id: int | None = None

    _should_rise = True

    def _chosen_levels(self) -> Any:
        return [-np.inf] if self.thresholds is None and self.top_k else super()._chosen_levels()

    def _chosen(self, y_true: Any, y_pred: Any, weights: Any) -> tuple[Any, ...]:
        if self.top_k:
            best = ops.one_hot(ops.top_k(y_pred, self.top_k)[1], ops.shape(y_pred)[-1])
            y_pred = ops.where(ops.reduce_max(best, -2) > 0.0, y_pred, -np.inf)
        return tuple(x if self.class_id is None else x[..., self.class_id] for x in (y_true, y_pred, weights))


class Precision(_Share):
    def _at_levels(self) -> Any:
        return self._share(0, 1)


class Recall(_Share):
    def _at_levels(self) -> Any:
        return self._share(0, 3)


class AUC(_Counting):
    """The area under the ROC curve, or under that of precision and recall ("PR")."""

    num_thresholds: int = 200
    curve: str = "ROC"
    summation_method: str = "interpolation"
    name: Any = None
    dtype: Any = None
    thresholds: Any = None
    from_logits: bool = False

    _only = {"multi_label": False, "num_labels": None, "label_weights": None}
    _should_rise = True

    def _chosen_levels(self) -> Any:
        self.curve, self.summation_method = self.curve.upper(), self.summation_method.lower()
        if self.curve not in ("ROC", "PR") or self.summation_method not in ("interpolation", "minoring", "majoring"):
            raise misuse(f"AUC has no curve {self.curve!r} with the summation_method {self.summation_method!r}")
        inner = np.linspace(0, 1, self.num_thresholds)[1:-1] if self.thresholds is None else sorted(self.thresholds)
        return [-EPSILON, *inner, 1 + EPSILON]

    def _chosen(self, y_true: Any, y_pred: Any, weights: Any) -> tuple[Any, ...]:
        return y_true, ops.sigmoid(y_pred) if self.from_logits else y_pred, weights

    def result(self) -> Any:
        if (self.curve, self.summation_method) == ("PR", "interpolation"):
            return self._interpolated_precision()
        x, y = (self._share(1, 2), self._share(0, 3)) if self.curve == "ROC" else (self._share(0, 3), self._share(0, 1))
        choose = {"minoring": ops.minimum, "majoring": ops.maximum}.get(self.summation_method)
        return ops.reduce_sum((x[:-1] - x[1:]) * (choose(y[:-1], y[1:]) if choose else (y[:-1] + y[1:]) / 2.0))

    def _interpolated_precision(self) -> Any:
        """Between thresholds, hits = slope * said + offset. This is the integral of hits / said over the hits."""
        hits, said = self._counts[0].read_value(), self._counts[0] + self._counts[1]
        gained = hits[:-1] - hits[1:]
        slope = ops.divide_no_nan(gained, said[:-1] - said[1:])
        growth = ops.where(said[1:] > 0.0, said[:-1] / said[1:], 1.0)
        areas = slope * (gained + (hits[1:] - slope * said[1:]) * ops.log(growth))
        return ops.reduce_sum(ops.divide_no_nan(areas, hits[1:] + self._counts[3][1:]))
