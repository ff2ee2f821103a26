"""Draws schedules from the values that their records declare, and keeps those that pass their own checks."""

import typing
from types import UnionType

from graphkiln.dialects.loop.kernels import KERNEL
from graphkiln.dialects.loop.nests import nests_in
from graphkiln.dialects.loop.schedules.gpu import Aligned
from graphkiln.dialects.loop.schedules.records import SCHEDULE, field_types, kinds_for, read_schedule, schedules_of
from graphkiln.dialects.loop.target import target_of
from graphkiln.ir.errors import InvalidArgumentError

NUMBERS = [0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 16, 48, 100, 5000]


def reschedule(module, kinds, rng):
    """Give every nest a random valid schedule, of any kind that suits it. Returns the schedules."""
    drawn = []
    for kernel in (op for op in module.walk() if op.kind is KERNEL):
        pairs = zip(nests_in(kernel.regions[0]), schedules_of(kernel), strict=True)
        own = [_wander(attribute, nest, kinds, target_of(module), rng) for nest, attribute in pairs]
        kernel.attrs[SCHEDULE] = tuple(own) if isinstance(kernel.attrs[SCHEDULE], tuple) else own[0]
        drawn += own
    return drawn


def _wander(attribute, nest, kinds, target, rng):
    """Few schedules that are drawn whole are valid, so most steps change one field."""
    if attribute["kind"] == Aligned.kind:
        versions = {name: _wander(attribute[name], nest, kinds, target, rng) for name in ("wide", "narrow")}
        return attribute | versions | {"multiple": rng.choice([2, 4])}
    fitting = {name: kind for name, kind in kinds_for(nest, kinds).items() if kind is not Aligned}
    for _ in range(150):
        kind = rng.choice(list(fitting))
        fresh = _draw(fitting[kind], len(nest.reduces), rng)
        candidate = _changed(attribute, fresh, rng) if kind == attribute["kind"] else {"kind": kind, **fresh}
        try:
            attribute = read_schedule(candidate, nest, kinds, target).attribute()
        except InvalidArgumentError:
            continue
    return attribute


def _changed(old, fresh, rng):
    if isinstance(old, dict) and fresh:
        name = rng.choice(list(fresh))
        return old | {name: _changed(old.get(name), fresh[name], rng)}
    if isinstance(old, tuple):
        return tuple(map(rng.choice, zip(old, fresh)))
    return old if fresh == {} else fresh


def _draw(type_, reductions, rng):
    origin, arguments = typing.get_origin(type_), typing.get_args(type_)
    if origin is typing.Annotated:
        allowed = arguments[1]
        return rng.choice([n for n in NUMBERS if n in allowed] if isinstance(allowed, range) else allowed)
    if origin is tuple:
        items = arguments[:1] * reductions if arguments[-1] is ... else arguments
        return tuple(_draw(item, reductions, rng) for item in items)
    if origin is UnionType:
        return rng.choice([None, _draw(arguments[0], reductions, rng)])
    if type_ is bool:
        return rng.random() < 0.5
    return {name: _draw(field, reductions, rng) for name, field in field_types(type_).items()}
