"""Loop variables, and where each primitive reads its operands. Fusion and code generation both go by these."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from graphkiln.dialects.prim.movement import CONCAT
from graphkiln.dialects.prim.primitive import Index, View
from graphkiln.dialects.prim.views import flatten_index, unflatten_index
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Shape, Symbol


class Loop(Symbol):
    """Counts from 0 to `count`, inside `depth` other loops."""

    __slots__ = ("count", "depth")

    def __init__(self, depth: int, count: Dim) -> None:
        super().__init__(f"i{depth}", extent=count)
        self.depth = depth
        self.count = count


class LoopSpace:
    """Hands out one variable for each depth and count, so that two passes over a row index it alike."""

    def __init__(self) -> None:
        self._loops: dict[tuple[int, Dim], Loop] = {}

    def cover(self, runs: Iterable[Shape], depth: int = 0) -> tuple[tuple[Loop, ...], Index]:
        """A loop over each run of axes that has more than one element, and the index that they make."""
        loops: list[Loop] = []
        index: list[Dim] = []
        for run in runs:
            key = (depth + len(loops), dims.product(run))
            if key[1] != 1:
                loops.append(self._loops.get(key) or self._loops.setdefault(key, Loop(*key)))
            index += unflatten_index(loops[-1] if key[1] != 1 else 0, run)
        return tuple(loops), tuple(index)

    def cover_axes(self, shape: Shape, depth: int = 0) -> tuple[tuple[Loop, ...], Index]:
        return self.cover(((extent,) for extent in shape), depth)


def depth_inside(index: Index) -> int:
    """How many loops must enclose code that uses `index`."""
    return max((s.depth + 1 for dim in index for s in dims.symbols_of(dim) if isinstance(s, Loop)), default=0)


def nests_of(root: Value) -> Iterator[tuple[Value, Index]]:
    """The values that a kernel's loop nests compute, each with its first element's place in the result."""
    concat = root.defined_by(CONCAT)
    start: list[Dim] = [0] * root.rank
    for part in concat.operands if concat else (root,):
        yield part, tuple(start)
        if concat:
            start[concat.attrs["axis"]] += part.shape[concat.attrs["axis"]]


def reduced_shape(op: Operation) -> Shape:
    return tuple(op.operands[0].shape[axis] for axis in op.attrs["axes"])


def reduction_source(op: Operation, kept: Index, reduced: Index) -> Index:
    outer, inner = iter(kept), iter(reduced)
    return tuple(next(inner if axis in op.attrs["axes"] else outer) for axis in range(op.operands[0].rank))


def pad_source(op: Operation, index: Index) -> tuple[Index, list[Dim]]:
    """Where the element comes from, and margins that are all at least 0 unless it is fill."""
    source: list[Dim] = []
    margins: list[Dim] = []
    axes = zip(index, op.attrs["low"], op.attrs["step"], op.operands[0].shape, op.result.shape)
    for position, low, step, extent, size in axes:
        source.append((position - low) // step)
        if (low, step, size) != (0, 1, extent):  # else the axis is untouched, however its position is spelled
            margins += [position - low, (extent - 1) * step + low - position, -((position - low) % step)]
    return tuple(source), [margin for margin in margins if not dims.known_le(0, margin)]


def gather_sources(op: Operation, index: Index, picked: Dim) -> tuple[Index, Index]:
    """The indices into both operands, given that the second holds `picked` there."""
    axis, batch = op.attrs["axis"], op.attrs["batch_dims"]
    end = axis + op.operands[1].rank - batch
    return (*index[:axis], picked, *index[end:]), index[:batch] + index[axis:end]


def view_chain(value: Value, index: Index) -> Iterator[tuple[Value, Dim]]:
    """`value` and each tensor that it is a view of, with the element's offset in that tensor."""
    yield value, flatten_index(index, value.shape)
    while value.op is not None and isinstance(value.op.kind, View):
        index, value = value.op.kind.source_index(value.op, index), value.op.operands[0]
        yield value, flatten_index(index, value.shape)


def forward_index(path: Sequence[Operation], index: Index) -> Index:
    """Where an element ends up after a chain of elementwise operations and one-to-one views."""
    for op in path:
        if isinstance(op.kind, View) and op.kind.result_index is not None:
            index = op.kind.result_index(op, index)
    return index
