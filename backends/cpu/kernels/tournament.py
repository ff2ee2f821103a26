"""Takes the elements of a row best first, from a tree of maxima on the stack.

Building it reads the row once, and each element then costs a few vector operations, whatever the row's order.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.prim.numerics import highest, lowest
from graphkiln.ir.types import DType


class Ranking(NamedTuple):
    """Gives elements keys, which are floats or signed integers. The greater key is the better."""

    dtype: DType
    descending: bool

    @property
    def worst(self) -> float:
        return -math.inf if self.dtype.is_float else -(1 << 8 * self.dtype.size - 1)

    def keys(self, elements: Val, lanes: int) -> Val:
        x = formats.from_memory(elements.load(formats.memory_type(self.dtype), lanes), self.dtype)
        x = x ^ self.worst if self.dtype.kind == "u" else x
        return x if self.descending else -x if x.is_float else ~x


class TournamentTree:
    """A root, `fan` nodes and `fan * fan` leaves. A leaf has the best key of its stretch that is not yet taken."""

    def __init__(self, elements: Val, length: Val, ranking: Ranking, fan: int) -> None:
        self._f = f = elements.f
        self._elements, self._length, self._ranking, self._fan = elements, length, ranking, fan
        self._span = length.ceildiv(fan**3).max(1) * fan
        self._type = key = formats.register_type(ranking.dtype)
        self._nothing = f.const(ranking.worst, key, fan)
        self._root, self._nodes = f.stack(key, fan), f.stack(key, fan * fan)
        self._last_key, self._last_position = Variable(f.const(ranking.worst, key)), Variable(f.const(-1))
        self._end = self._padded_end()
        self._build()

    def _padded_end(self) -> Val:
        """The elements that do not fill a vector, followed by some that come last in the ranking."""
        f, (dtype, descending), left = self._f, self._ranking, self._length % self._fan
        end, filler = f.stack("i8", self._fan * dtype.size), (lowest if descending else highest)(dtype)
        end.store(formats.to_memory(formats.literal(f, filler, dtype), dtype).splat(self._fan))
        f.copy(end, self._elements.at((self._length - left) * dtype.size), left * dtype.size)
        return end

    def _keys(self, first: Val) -> Val:
        inside = self._elements.at(first * self._ranking.dtype.size)
        return self._ranking.keys((first + self._fan <= self._length).select(inside, self._end), self._fan)

    def _build(self) -> None:
        f, fan, leaves = self._f, self._fan, self._length.ceildiv(self._span)
        self._root.store(self._nothing)
        with f.loop(0, leaves, fan) as first_leaf:
            node = self._nodes.at(first_leaf, self._type)
            node.store(self._nothing)
            with f.loop(first_leaf, (first_leaf + fan).min(leaves)) as leaf:
                best, start = Variable(self._nothing), leaf * self._span
                with f.loop(0, self._span, fan) as step, f.when(start + step < self._length):
                    best.set(best.get().max(self._keys(start + step)))
                self._nodes.at(leaf, self._type).store(_greatest(best.get()))
            self._root.at(first_leaf // fan, self._type).store(_greatest(node.load(self._type, fan)))

    def take(self, exhausted: str) -> Val:
        """The position of the best element left, and the first of equals.

        It jumps to `exhausted` if all that are left are NaN or have the ranking's `worst` key.
        """
        f, fan = self._f, self._fan
        lanes, root = f.vector(range(fan), "i32"), self._root.load(self._type, fan)
        best = _greatest(root)
        f.jump(exhausted, best.eq(self._ranking.worst))
        branch = _first(root.eq(best))
        node = (place := self._nodes.at(branch * fan, self._type)).load(self._type, fan)
        leaf = _first(node.eq(best))
        position, next_best = self._take_from_leaf((branch * fan + leaf) * self._span, best)
        # Whole vectors are stored, since loading one soon after a store to a part of it stalls.
        place.store(node := lanes.eq(leaf.convert("trunc", "i32")).select(next_best, node))
        self._root.store(lanes.eq(branch.convert("trunc", "i32")).select(_greatest(node), root))
        return position

    def _take_from_leaf(self, start: Val, best: Val) -> tuple[Val, Val]:
        """The row is not marked: what has been taken is all that ranks no lower than the last to be."""
        f, fan = self._f, self._fan
        after = best.eq(self._last_key.get()).select(self._last_position.get(), -1)
        position, ties, lesser = Variable(self._length), Variable(f.const(0)), Variable(self._nothing)
        with f.loop(0, self._span, fan) as step, f.when((first := start + step) < self._length):
            keys, passed = self._keys(first), (after - first).max(-1).min(fan).convert("trunc", "i32")
            is_tie = keys.eq(best) & (f.vector(range(fan), "i32") > passed)
            found = is_tie.as_bits().intrinsic("ctpop")
            position.set(found.eq(0).select(position.get(), position.get().min(first + _first(is_tie))))
            ties.set(ties.get() + found)
            lesser.set(lesser.get().max((keys < best).select(keys, self._nothing)))
        self._last_key.set(best)
        self._last_position.set(position.get())
        return position.get(), (ties.get() > 1).select(best, _greatest(lesser.get()))


def _greatest(keys: Val) -> Val:
    return keys.fold(Val.max)


def _first(flags: Val) -> Val:
    return flags.as_bits().trailing_zeros()
