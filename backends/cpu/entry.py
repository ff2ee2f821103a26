"""Writes the entry function: kernel calls, checks and control flow, in the order of a planned function."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from graphkiln.backends.cpu.frame import Frame
from graphkiln.backends.cpu.guard_pages import guarded
from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.kernels.library import KernelLibrary
from graphkiln.backends.cpu.lists import LIST_OPS, take_list
from graphkiln.backends.cpu.profiling import read_clock, record_call
from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.arithmetic import cast
from graphkiln.backends.llvm.code import Module
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.kernels import ALIAS, BUFFERS, CONSUMES, COPY, KERNEL, RELEASE, SLOTS, stages_in
from graphkiln.dialects.loop.work import sums_of
from graphkiln.dialects.prim.checks import CHECK, CHECK_DIMS
from graphkiln.dialects.prim.control import CASE, HOST_CALL, WHILE
from graphkiln.dialects.prim.primitive import Primitive, own_attrs
from graphkiln.dialects.prim.sources import CONSTANT, DIMS, READ_DIM
from graphkiln.ir import dims
from graphkiln.ir.core import Function, Operation, Region, Value
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.kinds import OpKind, Trait
from graphkiln.ir.limits import TERMS_FOR_A_BYTE
from graphkiln.ir.location import Location
from graphkiln.ir.types import F64, I64, DType, ListType, holds_host_values
from graphkiln.passes.loop.cpu import tuning
from graphkiln.runtime.native.abi import BUFFER_WORDS, Buffer, Context
from graphkiln.runtime.native.host_bridge import COPY_HANDLER
from graphkiln.runtime.native.host_lists import UPDATES
from graphkiln.runtime.native.program import extents_of

_POINTER_BYTES = 8
_FEW_TERMS = 1 << 28


class _Extents(NamedTuple):
    """The extents that vary among the values that flow into a loop or out of a branch, by position and axis."""

    places: list[tuple[int, int]]
    words: Val


class EntryWriter:
    """Afterwards `constants` has the operations whose values the context's weights must point to, in order."""

    def __init__(self, module: Module, isa: Isa, *, profile: bool = False, guard_pages: str | None = None) -> None:
        self.frame = Frame(module, isa)
        self.constants: list[Operation] = []
        self.profiled: list[tuple[str, Location]] = []
        self.slots: tuple[str, ...] = ()
        self._planned_slots = self.slots
        self._f = self.frame.f
        self._profile = profile
        self._guard_pages = guard_pages
        self._kernels = KernelLibrary(module, isa)
        self._writers: dict[OpKind, Callable[[Operation], None]] = {
            KERNEL: self._kernel,
            ALIAS: self._alias,
            COPY: lambda op: self._move(op, 0, op.result),
            CONSTANT: self._constant,
            DIMS: self._dims,
            READ_DIM: self._read_dim,
            CHECK_DIMS: self._check_dims,
            CHECK: self._check,
            WHILE: self._while,
            CASE: self._case,
            HOST_CALL: self._host,
            RELEASE: self._host,
        }

    def write(self, function: Function, after_kernel: Callable[[], None] = lambda: None) -> None:
        """When `after_kernel` is called, every function of the module but the entry is complete."""
        frame, self._after_kernel = self.frame, after_kernel
        self.slots = self._planned_slots = function.attrs[SLOTS]
        frame.place.update(zip((a for a in function.arguments if holds_host_values(a.type)), function.attrs[BUFFERS]))
        with frame.step(is_long=_is_long(function.body)):
            for position, argument in frame.each(enumerate(function.arguments)):
                self._argument(position, argument)
            self._region(function.body)
            for position, value in frame.each(enumerate(function.results)):
                self._result(function.body.terminator, position, value)
        frame.finish()

    def _argument(self, position: int, argument: Value) -> None:
        frame = self.frame
        buffer = frame.arguments.at(position * BUFFER_WORDS, "i64")
        frame.bind_extents(argument, buffer)
        frame.address[argument] = buffer if isinstance(argument.type, ListType) else buffer.word(Buffer.DATA, "ptr")
        frame.allow_for([argument])

    def _result(self, terminator: Operation, position: int, value: Value) -> None:
        frame = self.frame
        if holds_host_values(value.type):
            return
        frame.require_few_if_empty(value, is_walked=False)
        buffer = frame.results.at(position * BUFFER_WORDS, "i64")
        if isinstance(value.type, ListType):
            take_list(frame, buffer, terminator, position)
        elif frame.place.get(value) != ("result", position):
            frame.reserve(buffer, value)
            self._f.copy(buffer.word(Buffer.DATA, "ptr"), frame.address[value], frame.size_of(value))
        frame.describe(buffer, extents_of(value.type))

    def _region(self, region: Region) -> None:
        for op in region:
            with self.frame.step(is_long=_is_long([op])):
                self._operation(op)

    def _operation(self, op: Operation) -> None:
        self.frame.place.update(zip(op.results, op.attrs.get(BUFFERS, ())))
        needs_host = any(holds_host_values(value.type) for value in (*op.operands, *op.results))
        if isinstance(op.kind, Primitive) and op.kind is not COPY and needs_host:
            self._host(op)
        elif op.kind in self._writers:
            self._writers[op.kind](op)
        elif op.kind in LIST_OPS:
            LIST_OPS[op.kind](self.frame, op)
        elif Trait.TERMINATOR not in op.kind.traits:
            raise UnimplementedError(f"the cpu target has no code for {op.name}", op.location)

    def _kernel(self, op: Operation) -> None:
        frame, launches = self.frame, self._kernels.launches(op)
        self._after_kernel()
        for factors in frame.each(sums_of(op)):
            if not dims.known_le(dims.product(factors), _FEW_TERMS):  # nothing can interrupt a kernel that takes days
                frame.require_allowed(frame.product_of(factors) / TERMS_FOR_A_BYTE)
        values = [op.result, *op.operands]
        pointers = [frame.allocate(op.result), *(frame.address[operand] for operand in op.operands)]
        started = read_clock(frame) if self._profile else None
        with contextlib.ExitStack() as stack:
            if side := self._guard_pages:
                pointers = stack.enter_context(guarded(frame, side, pointers, list(map(frame.size_of, values))))
            output, address = pointers[0], dict(zip(values, pointers))
            for launch in frame.each(launches):
                scratch = [self._scratch_for(op)] if launch.takes_scratch else []
                given = (*(address[x] for x in launch.operands), *scratch, *map(frame.dim, launch.extents))
                self._f.call(launch.name, "void", frame.context, output, *given)
                for buffer in scratch:
                    frame.require_memory(buffer.word(Buffer.DATA).eq(0))
                output = output if launch is launches[-1] else output.at(frame.dim(launch.advance))
        if started is not None:
            record_call(frame, len(self.profiled), op, started)
            self.profiled.append((launches[0].name, op.location))

    def _scratch_for(self, kernel: Operation) -> Val:
        """A slot after those of the plan. A stage may need all of its result there, so that must be allowed."""
        for stage in stages_in(kernel.regions[0]):
            self.frame.require_allowed(self.frame.bytes_of(stage.result))
        self.slots = (*self._planned_slots, "tensor")
        return self.frame.slot(len(self._planned_slots))

    def _alias(self, op: Operation) -> None:
        frame, (source,) = self.frame, op.operands
        frame.address[op.result] = frame.address[source]
        if source in frame.place:
            frame.place[op.result] = frame.place[source]

    def _constant(self, op: Operation) -> None:
        self.frame.address[op.result] = self.frame.context.word(Context.WEIGHTS, "ptr").word(len(self.constants), "ptr")
        self.constants.append(op)

    def _dims(self, op: Operation) -> None:
        data, dtype = self.frame.allocate(op.result), op.result.dtype
        for position, dim in self.frame.each(enumerate(op.attrs["values"])):
            data.at(position * dtype.size).store(formats.to_memory(cast(self.frame.dim(dim), I64, dtype), dtype))

    def _element(self, value: Value, position: Val | int, dtype: DType) -> Val:
        element = formats.memory_type(value.dtype)
        stored = self.frame.address[value].at(position, element).load(element)
        return cast(formats.from_memory(stored, value.dtype), value.dtype, dtype)

    def _read_dim(self, op: Operation) -> None:
        self._f.known[op.binds[0]] = self._element(op.operands[0], 0, I64)

    def _check_dims(self, op: Operation) -> None:
        with self._f.when(self.frame.dim(op.attrs["fault"]).ne(0)):
            self.frame.fail(op.attrs["error"], op.attrs["message"], op.location)

    def _check(self, op: Operation) -> None:
        f, frame, (holds, *details) = self._f, self.frame, op.operands
        found = f.call("memchr", "ptr", frame.address[holds], f.const(0, "i32"), frame.size_of(holds))
        with f.when(found.ne(0)):
            position = found.convert("ptrtoint", "i64") - frame.address[holds].convert("ptrtoint", "i64")
            words = (
                frame.word(self._element(d, position, F64 if d.dtype.is_float else I64), d.dtype.kind) for d in details
            )
            message = [next(words) if part is None else part for part in op.attrs["message"]]
            frame.fail(op.attrs["error"], message, op.location)

    def _host(self, op: Operation) -> None:
        frame = self.frame
        attrs = {name: value for name, value in own_attrs(op).items() if name != "binds"}
        handler = attrs.pop("handler") if op.kind is HOST_CALL else op.name
        is_primitive = op.kind is not HOST_CALL
        if op.name in UPDATES:
            attrs["consumes"] = 0 in op.attrs.get(CONSUMES, ())
        if any(frame.place[result][0] == "lent" for result in op.results):
            attrs["is_lent"] = True
        for result in op.results if is_primitive and not op.binds else ():
            frame.require_allowed(frame.product_of((*extents_of(result.type), _POINTER_BYTES)))
        for value in frame.each((*op.operands, *op.results) if is_primitive and not op.binds else op.operands):
            frame.require_few_if_empty(value, is_walked=not is_primitive)
        frame.call_host(
            handler, attrs, op.operands, op.results, op.location, is_primitive=is_primitive, unknown=op.binds
        )
        for result in frame.each(op.results):
            frame.locate(result)
            if frame.place[result][0] != "arena":
                frame.bind_extents(result, frame.buffer(result))
        if op.kind is HOST_CALL and op.parent is not None and op.parent.parent is None:  # a loop would add up
            frame.allow_for(op.results)

    def _move(self, op: Operation, position: int, target: Value) -> None:
        """Put an operand in the place of `target`, whose extents may be others."""
        frame, source = self.frame, op.operands[position]
        if frame.place.get(source) == frame.place[target]:
            return
        if holds_host_values(target.type):
            unknown = tuple(extents_of(target.type))
            attrs = {"consumes": position in op.attrs.get(CONSUMES, ())}
            frame.call_host(COPY_HANDLER, attrs, [source], [target], op.location, is_primitive=True, unknown=unknown)
            frame.locate(target)
        elif isinstance(target.type, ListType):
            take_list(frame, frame.locate(target), op, position)
        else:
            self._f.copy(frame.allocate(target, like=source), frame.address[source], frame.size_of(source))

    def _varying_extents(self, op: Operation) -> _Extents:
        bound, results = set(op.binds), enumerate(op.results)
        places = [(i, axis) for i, x in results for axis, extent in enumerate(extents_of(x.type)) if extent in bound]
        return _Extents(places, self._f.stack("i64", len(places)))

    def _send(self, sender: Operation, receiver: Operation, extents: _Extents) -> None:
        for position, result in self.frame.each(enumerate(receiver.results)):
            self._move(sender, position, result)
        for word, (position, axis) in self.frame.each(enumerate(extents.places)):
            extents.words.set_word(word, self.frame.dim(extents_of(sender.operands[position].type)[axis]))

    def _receive(self, values: Sequence[Value], op: Operation, extents: _Extents) -> None:
        for value, result in self.frame.each(zip(values, op.results)):
            self.frame.place[value] = self.frame.place[result]
            self.frame.locate(value)
        for word, (position, axis) in self.frame.each(enumerate(extents.places)):
            self._f.known[extents_of(values[position].type)[axis]] = extents.words.word(word)

    def _while(self, op: Operation) -> None:
        f, frame, (condition, body) = self._f, self.frame, op.regions
        extents = self._varying_extents(op)
        self._send(op, op, extents)
        with frame.interruptible_loop() as done:
            self._receive(condition.arguments, op, extents)
            self._region(condition)
            f.jump(done, self._element(condition.terminator.operands[0], 0, I64).eq(0))
            self._receive(body.arguments, op, extents)
            self._region(body)
            self._send(body.terminator, op, extents)
        self._receive(op.results, op, extents)

    def _case(self, op: Operation) -> None:
        extents = self._varying_extents(op)
        chosen = self._element(op.operands[0], 0, I64).intrinsic("umin", len(op.regions) - 1)
        for number, branch in enumerate(op.regions):
            with self.frame.step(is_long=_is_long(branch)), self._f.when(self._f.const(number).eq(chosen)):
                self._region(branch)
                self._send(branch.terminator, op, extents)
        self._receive(op.results, op, extents)


def _is_long(ops: Iterable[Operation]) -> bool:
    """Whether the code for these, and for what is nested in them, is enough to slow LLVM down."""
    found = list(ops)
    for op in found:
        if len(found) > tuning.MOST_OPS_INLINE:
            return True
        found += [inner for region in op.regions for inner in region] if op.kind is not KERNEL else ()
    return False
