"""The names of nodes and tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class TensorName(NamedTuple):
    """One output of a node."""

    node: str
    port: int

    @staticmethod
    def parse(text: str) -> TensorName:
        """From `node` or `node:port`."""
        node, _, port = text.rpartition(":")
        return TensorName(node, int(port)) if node and port.isdecimal() and len(port) < 10 else TensorName(text, 0)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


def canonical_name(text: str) -> str:
    """`x:0` for both `x` and `x:0`."""
    return str(TensorName.parse(text))


def is_several(names: object) -> bool:
    """A string is one name, and so is a `tf.Tensor` or a `tf.Variable`, though all claim to be iterable."""
    is_one = isinstance(names, str) or (hasattr(names, "graph") and hasattr(names, "name"))
    return isinstance(names, Iterable) and not is_one


def near_names(wanted: str, known: Iterable[str]) -> str:
    """The end of a message that offers the names most like `wanted`; empty if none is."""
    import difflib  # a saved model imports this file, and should start quickly

    names, folded = list(known), wanted.strip().lower()
    same_leaf = [name for name in names if folded in (name.lower(), name.lower().rpartition("/")[2])]
    near = list(dict.fromkeys([*same_leaf, *difflib.get_close_matches(wanted, names)]))[:3]
    return f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
