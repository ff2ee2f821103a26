"""Named passes, pipelines of them, and the driver that runs them."""

from __future__ import annotations

import inspect
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from graphkiln.ir.core import Module
from graphkiln.ir.errors import InternalError, InvalidArgumentError, OpError
from graphkiln.ir.kinds import hint_for
from graphkiln.ir.verifier import verify

F = TypeVar("F", bound=Callable[..., None])


@dataclass(frozen=True)
class Pass:
    """A function that changes a module in place. Its keyword-only parameters are the pass's options."""

    name: str
    function: Callable[..., None]
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(self.function).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    def describe_options(self) -> list[str]:
        """Each option with its default, as a pipeline would spell it."""
        return [f"{name.replace('_', '-')}={_spell(value)}" for name, value in self.defaults.items()]

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]


def _spell(value: Any) -> str:
    return (
        ",".join(value) if isinstance(value, tuple) else str(value).lower() if isinstance(value, bool) else str(value)
    )


PASSES: dict[str, Pass] = {}
PIPELINES: dict[str, Sequence[str]] = {}


def register_pass(name: str) -> Callable[[F], F]:
    """Decorator that makes a function `(module, *, option=default, ...)` available as the pass `name`."""

    def add(function: F) -> F:
        PASSES[name] = Pass(name, function)
        return function

    return add


def register_pipeline(name: str, steps: Sequence[str]) -> None:
    """Name a list of passes and other pipelines."""
    PIPELINES[name] = steps


_STEP = re.compile(r"\s*([\w-]+)\s*(?:\{([^{}]*)\})?\s*(?:,|$)")


def parse_pipeline(text: str, _within: tuple[str, ...] = ()) -> list[Pass]:
    """The passes of a description such as `inline,fuse{max-reuse=2}`, with pipelines expanded."""
    passes: list[Pass] = []
    position = 0
    while text[position:].strip():
        step = _STEP.match(text, position)
        if step is None:
            raise InvalidArgumentError(f"Invalid pass_pipeline: cannot read '{text[position:]}'")
        name, options, position = step[1], step[2] or "", step.end()
        if name in PASSES:
            passes.append(replace(PASSES[name], options=_parse_options(PASSES[name], options)))
        elif name not in PIPELINES:
            hint = hint_for(name, [*PASSES, *PIPELINES])
            raise InvalidArgumentError(f"Invalid pass_pipeline: no pass or pipeline is named '{name}'{hint}")
        elif options:
            raise InvalidArgumentError(f"Invalid pass_pipeline: the pipeline '{name}' takes no options")
        elif name in _within:
            raise InvalidArgumentError(f"Invalid pass_pipeline: the pipeline '{name}' contains itself")
        else:
            passes += parse_pipeline(",".join(PIPELINES[name]), (*_within, name))
    return passes


def _parse_options(step: Pass, text: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for item in text.split():
        spelling, has_value, value = item.partition("=")
        name = spelling.replace("-", "_")
        if name not in step.defaults:
            known = ", ".join(option.replace("_", "-") for option in step.defaults) or "none"
            raise InvalidArgumentError(
                f"Invalid pass_pipeline: {step.name} has no option '{spelling}' (it has {known})"
            )
        default = step.defaults[name]
        try:
            if isinstance(default, bool):
                options[name] = {"true": True, "false": False}[value.lower() if has_value else "true"]
            elif isinstance(default, tuple):
                options[name] = tuple(filter(None, value.split(",")))
            else:
                options[name] = value if default is None else type(default)(value)
        except (KeyError, ValueError):
            raise InvalidArgumentError(f"Invalid pass_pipeline: '{value}' is not a value for {spelling}") from None
    return options


def run_passes(
    module: Module,
    passes: str | Iterable[Pass],
    *,
    verify_each: bool = False,
    after_each: Callable[[Pass, Module, float], None] | None = None,
) -> None:
    """Run `passes` on `module`. `after_each` hears of each pass and the seconds that it took."""
    for step in parse_pipeline(passes) if isinstance(passes, str) else passes:
        started = time.perf_counter()
        step.function(module, **step.options)
        seconds = time.perf_counter() - started
        if verify_each:
            try:
                verify(module)
            except OpError as error:
                raise InternalError(f"the pass {step.name} left invalid IR: {error.reason}", error.location) from error
        if after_each is not None:
            after_each(step, module, seconds)
