"""What a caller asks of the tuner. A model from the cache needs this much of it, and no more."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphkiln.ir.errors import InvalidArgumentError

if TYPE_CHECKING:
    from graphkiln._tuning.search import Outcome
    from graphkiln.frontend.ports import Port


@dataclass
class Tuning:
    seconds: float
    feeds: Mapping[Any, Any] | Callable[[Sequence[Port]], Mapping[Any, Any]] | None = None
    """A command can read its files only once it knows the model's inputs."""
    again: bool = False
    """Whether to search even if the cache has the winners of such a search."""
    outcome: Outcome | None = None
    """The tuner's answer."""
    is_kept: bool = False
    """Whether the cache has been given the winners."""

    def __post_init__(self) -> None:
        seconds: object = self.seconds
        if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real) or not 0 <= float(seconds) < math.inf:
            raise InvalidArgumentError(f"tune must be a number of seconds, got {seconds!r}")
        self.seconds = float(seconds)

    @staticmethod
    def of(tune: float | Tuning | None, feeds: object, target: str) -> Tuning | None:
        """From the keywords of `graphkiln.compile`. None if they ask for no search."""
        if not isinstance(feeds, Mapping | None):
            raise InvalidArgumentError(f"tune_inputs must map input names to values, got {type(feeds).__name__}")
        if tune is None and feeds is not None:
            raise InvalidArgumentError("tune_inputs needs tune=SECONDS")
        request = tune if isinstance(tune, Tuning | None) else Tuning(tune, feeds)
        if request is None or not request.seconds:
            return None
        if target != "cpu":
            raise InvalidArgumentError(f"only the target 'cpu' can be tuned, not '{target}'")
        return request
