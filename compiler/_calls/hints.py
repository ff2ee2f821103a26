"""Tells which option would keep a model's first call from compiling.

Hints are logged and not warned of, since the results are right, and a program may treat warnings as errors.
"""

from __future__ import annotations

import functools
import json
import logging
import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.host.calls import SPECIALIZE, calls
from graphkiln.dialects.prim.control import CASE
from graphkiln.dialects.prim.sources import CONSTANT
from graphkiln.frontend.ports import Port
from graphkiln.ir.core import Function, Value

_MOST_VALUES_PINNED = 8
_MOST_INPUTS_NAMED = 4


def awaited_inputs(main: Function) -> dict[int, str]:
    """By position, the inputs whose "rank", "shape" or "value" some part of a lowered function is compiled for."""
    positions = {argument: at for at, argument in enumerate(main.arguments)}
    awaited: dict[int, str] = {}
    for op in main.body.walk():
        for operand, need in zip(op.operands, op.attrs["by"]) if calls(op, SPECIALIZE) else ():
            if operand in positions and need in ("rank", "shape"):
                awaited.setdefault(positions[operand], need)
            elif need == "value" or (need == "rank" and operand.defined_by(CASE)):
                decides = operand.op.operands[0] if need == "rank" and operand.op else operand
                awaited |= dict.fromkeys(_made_from(decides, positions), "value")
    return awaited


def _made_from(value: Value, positions: Mapping[Value, int]) -> list[int]:
    """The inputs that would make `value` a constant if they were; none if anything else has a part in it."""
    reached, seen = [value], {value}
    for current in reached:
        if current in positions or current.defined_by(CONSTANT):
            continue
        if (op := current.op) is None or op.regions or op.has_effects or not op.operands:
            return []
        reached += (fresh := set(op.operands) - seen)
        seen |= fresh
    return [positions[each] for each in reached if each in positions]


def hinting(call: Callable[..., Any], ports: Sequence[Port], awaited: Mapping[int, str]) -> Callable[..., Any]:
    """`call`, which gives a hint the first time that it succeeds."""
    pending = sorted(awaited.items())

    def first_hints(*arguments: Any) -> Any:
        results = call(*arguments)
        if pending:
            _hint([(ports[at].name.removesuffix(":0"), need, arguments[at]) for at, need in pending])
            pending.clear()
        return results

    return first_hints


def _hint(inputs: Sequence[tuple[str, str, Any]]) -> None:
    options: dict[str, dict[str, Any]] = {"constants": {}, "shapes": {}}
    causes, flags = [], []
    for name, need, value in inputs:
        shape = np.shape(value)
        if need == "value" or (not shape and value.dtype == bool):  # a switch; pinned, it removes a branch too
            if value.dtype.kind not in "biu" or math.prod(shape) > _MOST_VALUES_PINNED:
                return  # data, which nobody would pin
            options["constants"][name] = pinned = np.asarray(value).tolist()
            flags += ["--constant", f"{name}={json.dumps(pinned, separators=(',', ':'))}"]
        else:
            options["shapes"][name] = extents = list(shape) if need == "shape" else [None] * len(shape)
            flags += ["--shape", f"{name}={','.join('?' if x is None else str(x) for x in extents)}"]
        causes.append(f"the {need} of {name!r}")
    if len(causes) > _MOST_INPUTS_NAMED:
        _say_once(
            f"hint: the first call compiled a part of the model for {causes[0]} and {len(causes) - 1} more inputs. "
            f"To do that ahead, compile with {' and '.join(f'{option}=' for option in options if options[option])}"
        )
    elif causes:
        keywords = ", ".join(f"{option}={given}" for option, given in options.items() if given)
        _say_once(
            f"hint: the first call compiled a part of the model for {' and '.join(causes)}. "
            f"To do that ahead, compile with {keywords}, or on the command line {shlex.join(flags)}"
        )


@functools.lru_cache(maxsize=256)
def _say_once(message: str) -> None:
    logging.getLogger("graphkiln.hints").warning("%s", message)
