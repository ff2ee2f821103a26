"""The pointers through which a product reads its left side: an indirect convolution, with no im2col."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from graphkiln.backends.cpu.kernels.evaluator import bind_loops
from graphkiln.backends.cpu.kernels.tasks import Task
from graphkiln.backends.llvm.formats import memory_type
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.products import Product
from graphkiln.dialects.prim.views import flatten_index
from graphkiln.ir.dims import Dim


def point_at_row(
    task: Task, product: Product, row_bytes: Dim, put: Callable[[Val, Val], None], *, unroll: bool
) -> None:
    """Given the batch and the coordinates, pass each tap and its address to `put`. Padding is `row_bytes` of zeros."""
    f, x, window, element = task.f, product.source, product.window, memory_type(product.source.dtype)
    first = task.evaluator.arguments[x.index].at(task.dim(product.start), element)

    def point(number: Val, tap: Sequence[Dim]) -> None:
        reach = [step * axis.dilation for step, axis in zip(tap, window)]
        address = first.at(task.dim(flatten_index((0, *reach, 0), x.shape)), element) if window else first
        tests = [
            task.dim(axis.corner + step).compare("ult", task.dim(axis.extent))
            for step, axis in zip(reach, window)
            if axis.is_padded
        ]
        if tests:
            assert isinstance(row_bytes, int)
            address = functools.reduce(Val.__and__, tests).select(address, f.symbol(f.module.zeros(row_bytes)))
        put(number, address)

    if unroll:
        for number, tap in enumerate(itertools.product(*(range(axis.taps) for axis in window))):
            point(f.const(number), tap)
        return
    taps = [Loop(3 + position, axis.taps) for position, axis in enumerate(window)]
    with f.loop(0, product.taps) as counter:
        bind_loops(taps, counter)
        point(counter, taps)
