"""The frame of every CPU kernel: a launcher that the entry calls, and tasks that threads share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.kernels.evaluator import Evaluator
from graphkiln.backends.llvm.code import Function, Module
from graphkiln.backends.llvm.dims import emit_dim
from graphkiln.backends.llvm.values import Operand, Val
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Symbol
from graphkiln.runtime.native.abi import Context


class Launch(NamedTuple):
    """A call of `name(context, output, operands..., extents...)`."""

    name: str
    operands: list[Value]
    extents: list[Dim]
    advance: Dim
    """The bytes from its output to that of the next part."""
    takes_scratch: bool = False
    """Whether the buffer of scratch memory follows the operands."""


@dataclass
class Task:
    """A function that does the items in `[begin, end)`."""

    f: Function
    evaluator: Evaluator
    output: Val
    begin: Val
    end: Val
    extras: list[Val]
    thread: Val
    """A number below the context's threads, which no other thread has during this kernel."""

    def dim(self, dim: Dim) -> Val:
        return emit_dim(self.f, dim)


class Launcher:
    """Writes `void name(context, output, arguments..., symbols...)`.

    A stage has no context, and takes two more: the first line to make and the end. Its items of work are those lines.
    """

    def __init__(
        self, module: Module, isa: Isa, name: str, arguments: int, symbols: Sequence[Symbol], *, is_stage: bool = False
    ) -> None:
        self.module = module
        self.isa = isa
        self.is_stage = is_stage
        parameters = ["ptr"] * (2 + arguments) + ["i64"] * (len(symbols) + 2 * is_stage)
        self.f = module.define(name, "void", parameters, attributes="noinline")
        self.f.known.update(zip(symbols, self.f.arguments[2 + arguments :]))
        self._pointers = 1 + arguments
        self._symbols = symbols
        self._tasks = 0

    def dim(self, dim: Dim) -> Val:
        return emit_dim(self.f, dim)

    @property
    def threads(self) -> Val:
        return self.f.arguments[0].word(Context.THREADS)

    @property
    def last_argument(self) -> Val:
        return self.f.arguments[self._pointers]

    def even_blocks(self, tiles: Val, most: Operand, others: Val, items_per_thread: int) -> Val:
        """How many blocks of at most `most` tiles to make, each of which is `others` items.

        Where the items would not divide among the threads there are more, until they do or each has so many.
        """
        blocks, threads = tiles.ceildiv(most), self.threads
        multiple = threads.min((threads * items_per_thread).ceildiv(others.max(1))) if items_per_thread else threads
        return (others % threads).eq(0).select(blocks, (blocks.ceildiv(multiple) * multiple).min(tiles))

    def alone(self) -> Task:
        """A task in the launcher itself: of one item, or of a stage's lines."""
        f, (_, output, *operands) = self.f, self.f.arguments[: 1 + self._pointers]
        begin, end = f.arguments[-2:] if self.is_stage else (f.const(0), f.const(1))
        return Task(f, Evaluator(f, operands, self.isa.vector_bytes), output, begin, end, [], f.const(0))

    def share(self, grain_cycles: int, items: Operand, cycles: Operand, extras: Sequence[Val] = ()) -> Task:
        """Run a new task on `items` items of about `cycles` each, shared if each thread gets its grain."""
        if self.is_stage:
            return self.alone()
        f, (context, *values) = self.f, (*self.f.arguments, *extras)
        self._tasks += 1
        body = self.module.define(f"{f.name}.{self._tasks}", "void", ["ptr", "i64", "i64", "i64"])
        parameters = f.stack("i64", len(values))
        for position, value in enumerate(values):
            parameters.set_word(position, value)
        grain = f.const(grain_cycles).ceildiv(f.integer(cycles).max(1))
        items = f.integer(items)
        worthwhile = (items >= grain * 2) & (self.threads > 1)
        with f.when(worthwhile):
            parallel = context.word(Context.PARALLEL, "ptr")
            f.call(parallel, "void", f.symbol(body.name), parameters, items, grain, self.threads)
        with f.when(~worthwhile):
            f.call(body.name, "void", parameters, 0, items, 0)

        received, begin, end, thread = body.arguments
        loaded = [received.word(position, value.element) for position, value in enumerate(values)]
        body.known.update(zip(self._symbols, loaded[self._pointers :]))
        evaluator = Evaluator(body, loaded[1 : self._pointers], self.isa.vector_bytes)
        return Task(body, evaluator, loaded[0], begin, end, loaded[len(loaded) - len(extras) :], thread)
