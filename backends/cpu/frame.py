"""The state of the entry function while it is written: where values are, and how it fails or calls the host."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from graphkiln.backends.cpu import buffers
from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.systems import system_of
from graphkiln.backends.llvm.code import Module, Variable
from graphkiln.backends.llvm.dims import emit_size
from graphkiln.backends.llvm.steps import Steps
from graphkiln.backends.llvm.values import Operand, Val
from graphkiln.dialects.prim.numerics import MOST_ELEMENTS
from graphkiln.ir import dims
from graphkiln.ir.attributes import map_exprs
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape, Symbol
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.limits import GROWTH
from graphkiln.ir.location import Location
from graphkiln.ir.types import TensorType, Type, erased, holds_host_values
from graphkiln.passes.loop.cpu import tuning
from graphkiln.runtime.executable import HostCall
from graphkiln.runtime.native.abi import BUFFER_WORDS, ENTRY, MAX_RANK, POLL, Buffer, Context, Status
from graphkiln.runtime.native.program import Check, HostSite, NativePort, Word, extents_of

_LARGEST_ALLOCATION = 2.0**48
_POLL_NS = 50_000_000
"""A poll may wait 5 ms for the GIL."""
_MOST_TRIPS_UNWATCHED = 128

_Item = TypeVar("_Item")


class Frame:
    """`address` has a tensor's data, and the buffer of anything else. `place` has what buffer planning decided."""

    def __init__(self, module: Module, isa: Isa) -> None:
        self.f = f = module.define(ENTRY, "i64", ["ptr"] * 3, linkage="")
        self.isa = isa
        self.context, self.arguments, self.results = f.arguments
        self.address: dict[Value, Val] = {}
        self.place: dict[Value, tuple[str, int]] = {}
        self.checks: list[Check] = []
        self.host_sites: list[HostSite] = []
        self.word_count = 0
        self._words: list[Val] = []
        self._arena, self._slots = (self.context.word(field, "ptr") for field in (Context.ARENA, Context.SLOTS))
        self._status, self._exit = Variable(f.const(Status.OK)), f.label()
        self._steps, self._is_long = Steps(f, self._exit), False
        self._most_bytes = Variable(self.context.word(Context.MOST_BYTES).convert("uitofp", "double"))
        self._next_poll = Variable(f.const(0))
        self._callers_mode = isa.float_mode(f)
        isa.set_float_mode(isa.flushing(self._callers_mode))

    def finish(self) -> None:
        self._status.set(Status.OK)
        self.f.place(self._exit)
        self.isa.set_float_mode(self._callers_mode)
        self.f.ret(self._status.get())
        self.word_count += self._steps.finish(lambda: self.context.word(Context.WORDS, "ptr").at(8 * self.word_count))

    @contextmanager
    def step(self, *, is_long: bool = False) -> Iterator[None]:
        """A piece of code. Directly inside a long one it becomes a row of a table, and shares code with its likes."""
        inside_long, self._is_long = self._is_long, is_long
        with self._steps.step() if inside_long else nullcontext():
            yield
        self._is_long = inside_long

    def each(self, items: Iterable[_Item]) -> Iterable[_Item]:
        """For a loop that writes code for each item. If there are many, each is a step."""
        listed = list(items)
        return listed if len(listed) <= tuning.MOST_ITEMS_INLINE else self._in_steps(listed)

    def _in_steps(self, items: Iterable[_Item]) -> Iterator[_Item]:
        with self.step(is_long=True):
            for item in items:
                with self.step():
                    yield item

    def dim(self, dim: Dim) -> Val:
        return emit_size(self.f, dim, self.each)

    def size_of(self, value: Value) -> Val:
        """Of a tensor that is allowed, so that the product cannot wrap around."""
        return math.prod(map(self.dim, value.shape), start=self.f.const(value.dtype.size))

    def leave(self, status: Operand, condition: Val | None = None) -> None:
        self._status.set(status)
        self.f.jump(self._exit, condition)

    def require_memory(self, failed: Val) -> None:
        self.leave(Status.OUT_OF_MEMORY, failed)

    def buffer(self, value: Value) -> Val:
        where, number = self.place[value]
        return self.results.at(number * BUFFER_WORDS, "i64") if where == "result" else self.slot(number)

    def slot(self, number: int) -> Val:
        return self._slots.at(number * BUFFER_WORDS, "i64")

    def locate(self, value: Value) -> Val:
        """Find a value whose memory is already allocated."""
        where, number = self.place[value]
        if where == "arena":
            self.address[value] = self._arena.at(number)
        elif isinstance(value.type, TensorType) and not holds_host_values(value.type):
            self.address[value] = self.buffer(value).word(Buffer.DATA, "ptr")
        else:
            self.address[value] = self.buffer(value)
        return self.address[value]

    def allocate(self, value: Value, like: Value | None = None) -> Val:
        """Make room for a tensor, or for `like` in its place."""
        if self.place[value][0] not in ("arena", "lent"):
            self.reserve(self.buffer(value), like or value)
        return self.locate(value)

    def product_of(self, factors: Iterable[Dim]) -> Val:
        """As a double: extents may come from data, and their product must not wrap around to a small number."""
        doubles = (self.dim(factor).convert("uitofp", "double") for factor in factors)
        return math.prod(doubles, start=self.f.const(1, "double"))

    def bytes_of(self, value: Value) -> Val:
        return self.product_of((*value.shape, value.dtype.size))

    def allow_for(self, arguments: Iterable[Value]) -> None:
        """Raise the limit on allocation by what these tensors earn."""
        for value in self.each(arguments):
            if isinstance(value.type, TensorType) and not holds_host_values(value.type):
                self._most_bytes.set(self._most_bytes.get() + self.bytes_of(value) * GROWTH)

    def require_allowed(self, size: Val) -> None:
        self.leave(Status.PAST_THE_LIMIT, size > self._most_bytes.get())

    def require_few_if_empty(self, value: Value, *, is_walked: bool) -> None:
        """No memory backs the other extents of an empty tensor, yet NumPy counts them, and a handler may walk them."""
        shape = extents_of(value.type)
        if len(shape) > 1 and not all(dims.known_le(1, extent) for extent in shape):
            others = self.product_of(dims.maximum(extent, 1) for extent in shape)
            self.leave(Status.PAST_THE_LIMIT, others > MOST_ELEMENTS)
            if is_walked:
                self.require_allowed(self.product_of(shape).eq(0).select(others, 0))

    def reserve(self, buffer: Val, like: Value) -> None:
        if (key := ("allowed bytes", like.shape, like.dtype.size)) not in self.f.known:  # the limit only rises
            self.require_allowed(size := self.bytes_of(like))
            self.f.known[key] = (size < _LARGEST_ALLOCATION).select(self.size_of(like), -1)
        self.require_memory(buffers.reserve(self.f, buffer, self.f.known[key]))

    def describe(self, buffer: Val, shape: Sequence[Dim]) -> None:
        if len(shape) > MAX_RANK:
            raise UnimplementedError(f"a result or a list element can have at most {MAX_RANK} axes, not {len(shape)}")
        buffer.set_word(Buffer.AXES, len(shape) + 1)
        for axis, extent in enumerate(shape):
            buffer.set_word(Buffer.EXTENTS + axis, self.dim(extent))

    def bind_extents(self, value: Value, buffer: Val) -> None:
        """Read the symbols that have no value yet from the buffer's extents."""
        for axis, extent in enumerate(extents_of(value.type)):
            if isinstance(extent, Symbol) and extent not in self.f.known:
                self.f.known[extent] = buffer.word(Buffer.EXTENTS + axis)

    def port(self, value: Value) -> NativePort:
        where, number = self.place.get(value, ("", None))
        return NativePort(
            erased(value.type), number if holds_host_values(value.type) else None, number if where == "lent" else None
        )

    def word(self, value: Val, kind: str = "i") -> Word:
        """Pass a number along with the next failure or host call."""
        self._words.append(value)
        return Word(len(self._words) - 1, kind)

    def template(self, attribute: Any) -> Any:
        """An attribute with words in place of its symbolic dims."""
        if isinstance(attribute, Type):
            return erased(attribute)
        to_word: Any = lambda dim: self.word(self.dim(dim))  # noqa: E731 - map_exprs is typed for dims only
        return map_exprs(attribute, to_word)

    def _send_words(self) -> None:
        words = self.context.word(Context.WORDS, "ptr")
        for position, value in self.each(enumerate(self._words)):
            words.set_word(position, value)
        self.word_count = max(self.word_count, len(self._words))
        self._words = []

    def fail(self, error: str, message: Iterable[Any], location: Location) -> None:
        self.checks.append(Check(error, self.template(tuple(message)), location))
        self._send_words()
        self.leave(Status.FIRST_CHECK + len(self.checks) - 1)

    def call_host(
        self,
        handler: str,
        attrs: dict[str, Any],
        operands: Sequence[Value],
        results: Sequence[Value],
        location: Location,
        *,
        is_primitive: bool,
        unknown: Shape = (),
    ) -> None:
        """The host decides the extents in `unknown`, and leaves them in the results' buffers."""
        attrs = {name: self.template(value) for name, value in attrs.items()}
        first_word, decided = len(self._words), set(unknown)
        for value in self.each(operands):
            self._words += [self.address[value], *map(self.dim, extents_of(value.type))]
        for value in self.each(results):
            self._words.append(self.locate(value) if self.place[value][0] == "arena" else self.buffer(value))
            self._words += [self.dim(-1 if extent in decided else extent) for extent in extents_of(value.type)]
        self._send_words()
        inputs, outputs = tuple(map(self.port, operands)), tuple(map(self.port, results))
        call = HostCall(handler, attrs, tuple(p.type for p in inputs), tuple(p.type for p in outputs), location)
        self.host_sites.append(HostSite(call, is_primitive, first_word, inputs, outputs))
        self._ask_host(len(self.host_sites) - 1)

    def _ask_host(self, site: int) -> None:
        self.isa.set_float_mode(self._callers_mode)
        status = self.f.call(self.context.word(Context.HOST, "ptr"), "i64", self.context, site)
        self.isa.set_float_mode(self.isa.flushing(self._callers_mode))
        self.leave(status, status.ne(Status.OK))

    @contextmanager
    def interruptible_loop(self) -> Iterator[str]:
        """`Function.forever`, which the caller can cancel, and which lets the host end it on a signal or a timeout."""
        f = self.f
        trips, skipped, looked_at = (Variable(f.const(0)) for _ in range(3))
        with f.forever() as done:
            yield done
            self.leave(Status.CANCELLED, self.context.at(Context.CANCELLED, "i64").atomic_load().ne(0))
            trips.set(trips.get() + 1)
            with f.when((trips.get() & skipped.get()).eq(0)):  # reading the clock costs as much as a small body
                now = system_of(f).nanoseconds(f)
                is_quick = now - looked_at.get() < _POLL_NS // _MOST_TRIPS_UNWATCHED
                skipped.set(is_quick.select((skipped.get() * 2 + 1) & (_MOST_TRIPS_UNWATCHED - 1), 0))
                looked_at.set(now)
                with f.when(now > self._next_poll.get()):
                    with f.when(self._next_poll.get().ne(0)):
                        self._ask_host(POLL)
                    self._next_poll.set(now + _POLL_NS)
