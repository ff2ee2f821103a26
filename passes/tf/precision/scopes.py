"""Finds the nodes that the user keeps in float32, by an attribute or by name, and their gradient ops."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from graphkiln.ir.core import Operation

_SCOPE_ATTRS = ("_AutoMixedPrecisionScopeInclude", "_AutoMixedPrecisionSegmentInclude")

# tf.gradients names its nodes gradients/<forward node>_grad/..., and a tape gradient_tape/<forward scope>/...
_GRADIENT = re.compile(r"(?:^|/)gradients(?:_\d+)?/(.+)_grad(?:_\d+)?/")
_TAPE = re.compile(r"(?:^|/)gradient_tape/(.+)/")


def matches(name: str, pattern: str) -> bool:
    """A pattern names nodes or name scopes, with `*` and `?` as in a shell."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern.rstrip('/')}/*")


def kept_nodes(ops: Sequence[Operation], patterns: Sequence[str]) -> dict[Operation, str]:
    """Each with the reason."""
    kept: dict[Operation, str] = {}
    for op in ops:
        if any(op.attrs.get(name) is False for name in _SCOPE_ATTRS):
            kept[op] = "in a disabled scope"
        elif pattern := next((pattern for pattern in patterns if matches(op.location.node, pattern)), None):
            kept[op] = f"matches '{pattern}'"
    if not kept:
        return kept
    names = {op.location.node for op in kept}
    is_wholly_kept: dict[str, bool] = {}
    for op in ops:
        scope = op.location.node.rpartition("/")[0]
        is_wholly_kept[scope] = is_wholly_kept.get(scope, True) and op in kept
    for op in ops:
        tape = _TAPE.search(op.location.node)
        if not names.isdisjoint(_forward_nodes(op.location.node)) or (
            tape and _scope_is_kept(tape[1], names, is_wholly_kept)
        ):
            kept.setdefault(op, "the gradient of a node that stays float32")
    return kept


def _forward_nodes(name: str) -> Iterator[str]:
    """What `name` is a gradient of, then what that is a gradient of."""
    while match := _GRADIENT.search(name):
        yield (name := match[1])


def _scope_is_kept(scope: str, names: set[str], is_wholly_kept: dict[str, bool]) -> bool:
    """Judged by the nearest node or scope that the forward graph has."""
    while scope and scope not in names and scope not in is_wholly_kept:
        scope = scope.rpartition("/")[0]
    return bool(scope) and (scope in names or is_wholly_kept[scope])
