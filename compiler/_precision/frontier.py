"""Orders plans from the fastest to float32, so that each gives up as little time as can be for the error it saves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphkiln._precision.layers import Layer, Option, Plan
from graphkiln.dialects.prim.precisions import Precision

_UNSEEN_SHARE = 1e-14
"""Where the samples show no difference, as in a class, fewer bits still count as a little worse."""


class Step(NamedTuple):
    plan: Plan
    share: float
    """The sum of its layers' shares."""


@dataclass(frozen=True)
class Frontier:
    plain: Mapping[Layer, float]
    """The cycles of each layer in float32."""
    shares: Mapping[tuple[Layer, Precision], float]
    """The squared error of the model's outputs, with only that layer changed."""

    def steps(self, options: Mapping[Layer, Sequence[Option]]) -> list[Step]:
        """Each layer's options come fastest first."""
        plan = {layer: own[0] for layer, own in options.items() if own}
        retreats = [retreat for layer in plan for retreat in self._retreats(layer, options[layer])]
        plans = [plan]
        for _, layer, option in sorted(retreats, key=lambda retreat: retreat[0]):
            others = {other: kept for other, kept in plans[-1].items() if other is not layer}
            plans.append(others if option is None else others | {layer: option})
        return [Step(plan, sum(self._share(*chosen) for chosen in plan.items())) for plan in plans]

    def _share(self, layer: Layer, option: Option | None) -> float:
        if option is None:
            return 0.0
        precision = option.precision
        coarseness = (1 + precision.is_calibrated) * 256.0**-precision.activations.size + 256.0**-precision.weights.size
        return min(self.shares[layer, precision], 1.0) + _UNSEEN_SHARE * coarseness

    def _retreats(self, layer: Layer, options: Sequence[Option]) -> Iterator[tuple[float, Layer, Option | None]]:
        """Along the lower convex hull of time and error, each with its price. None is float32."""
        current: Option | None = options[0]
        while current is not None:
            prices = [
                (((option.cycles if option else self.plain[layer]) - current.cycles) / saved, option)
                for option in (*options, None)
                if (saved := self._share(layer, current) - self._share(layer, option)) > 0
            ]
            price, current = min(prices, key=lambda pair: pair[0])
            yield price, layer, current
