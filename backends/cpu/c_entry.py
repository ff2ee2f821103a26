"""The functions that a C program calls. They do for it what `runtime/native/executable.py` does for Python."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any

from graphkiln.backends.cpu.systems import system_of
from graphkiln.backends.llvm.code import Function, Module
from graphkiln.backends.llvm.values import Operand, Val
from graphkiln.ir.errors import ERRORS_BY_NAME, CancelledError, InvalidArgumentError, ResourceExhaustedError
from graphkiln.ir.types import TensorType, format_shape
from graphkiln.runtime.native.abi import ALIGNMENT, BUFFER_WORDS, ENTRY, MAX_RANK, Buffer, Context, Status
from graphkiln.runtime.native.program import Program, Word, extents_of

EXPORTED = ("create", "run", "error", "cancel", "destroy")
WEIGHTS = "weights"
_MESSAGE_BYTES = 1024
_LARGEST_INPUT_BYTES = 2.0**48
_TENSOR_WORDS = 2 + MAX_RANK
_CONVERSIONS = {"f": "%g", "u": "%llu"}


class _Tensor(IntEnum):
    """The words of the header's `graphkiln_tensor`."""

    DATA = 0
    RANK = 1
    SHAPE = 2


class CEntry:
    """A context is one allocation: the fields of `Context`, what they point to, and last the error's text."""

    def __init__(self, module: Module, program: Program, name: str) -> None:
        self._module, self._program, self._name = module, program, name
        words = {
            Context.WEIGHTS: len(program.weights),
            Context.SLOTS: BUFFER_WORDS * len(program.slots),
            Context.RESULTS: BUFFER_WORDS * len(program.results),
            Context.ARGUMENTS: BUFFER_WORDS * len(program.arguments),
            Context.WORDS: program.words,
        }
        self._starts, self._message_start = {}, len(Context)
        for field, count in words.items():
            self._starts[field] = self._message_start
            self._message_start += count

    def emit(self, weight_offsets: Sequence[int], input_names: Sequence[str]) -> None:
        """The offsets are into the global `WEIGHTS`."""
        self._emit_create(weight_offsets)
        self._emit_run(input_names)
        self._emit_destroy()
        f = self._export("error", "ptr", "ptr")
        f.ret(f.arguments[0].at(self._message_start, "i64"))
        f = self._export("cancel", "void", "ptr")
        f.arguments[0].at(Context.CANCELLED, "i64").atomic_store(1)

    def _export(self, verb: str, returns: str, *parameters: str) -> Function:
        return self._module.define(f"{self._name}_{verb}", returns, parameters, linkage="")

    def _emit_create(self, weight_offsets: Sequence[int]) -> None:
        module = self._module
        module.define("gk.nothing_to_poll", "i64", ["ptr", "i64"]).ret(Status.OK)
        module.globals["gk.watches_forks"] = "internal global i64 0"
        offsets = ", ".join(f"i64 {offset}" for offset in weight_offsets)
        module.globals["gk.offsets"] = f"internal constant [{len(weight_offsets)} x i64] [{offsets}]"
        f = self._export("create", "ptr", "i32")
        system, threads = system_of(f), f.arguments[0].convert("sext", "i64")
        context = f.call("calloc", "ptr", 8 * self._message_start + _MESSAGE_BYTES, 1)
        with f.when(context.eq(0)):
            f.ret(0)
        arena = context.at(Context.ARENA, "i64")
        with f.when(system.allocate(arena, self._program.arena_bytes + ALIGNMENT)):
            f.call("free", "void", context)
            f.ret(0)
        for field, start in self._starts.items():
            context.set_word(field, context.at(start, "i64"))
        with f.loop(0, len(weight_offsets)) as number:
            address = f.symbol(WEIGHTS).at(f.symbol("gk.offsets").word(number))
            context.word(Context.WEIGHTS, "ptr").set_word(number, address)
        context.set_word(Context.MOST_BYTES, -1)
        context.set_word(Context.PARALLEL, f.symbol("gk_parallel"))
        context.set_word(Context.HOST, f.symbol("gk.nothing_to_poll"))
        context.set_word(Context.THREADS, (threads > 0).select(threads, system.cores(f).max(1)))
        with f.when(f.symbol("gk.watches_forks").atomic_replace(0, 1)):
            system.call_in_forked_child(f.symbol("gk_forget_workers"))
        f.ret(context)

    def _emit_destroy(self) -> None:
        f = self._export("destroy", "void", "ptr")
        (context,) = f.arguments
        with f.when(context.eq(0)):
            f.ret()
        f.call("gk_stop_workers", "void")
        for number in (number for number, kind in enumerate(self._program.slots) if kind == "list"):
            items = _buffer(context, Context.SLOTS, number)
            with f.loop(0, items.word(Buffer.CAPACITY) // (8 * BUFFER_WORDS)) as index:
                system_of(f).free(items.word(Buffer.DATA, "ptr").word(index * BUFFER_WORDS, "ptr"))
        for field, count in ((Context.SLOTS, len(self._program.slots)), (Context.RESULTS, len(self._program.results))):
            with f.loop(0, count) as position:
                system_of(f).free(_buffer(context, field, position).word(Buffer.DATA, "ptr"))
        system_of(f).free(context.word(Context.ARENA, "ptr"))
        f.call("free", "void", context)

    def _emit_run(self, input_names: Sequence[str]) -> None:
        f = self._export("run", "i32", "ptr", "ptr", "ptr")
        context, inputs, outputs = f.arguments
        context.set_word(self._message_start, 0)
        for position, (port, name) in enumerate(zip(self._program.arguments, input_names)):
            assert isinstance(port.type, TensorType)
            tensor = inputs.at(position * _TENSOR_WORDS, "i64")
            buffer = _buffer(context, Context.ARGUMENTS, position)
            self._check_input(tensor, port.type, name)
            buffer.set_word(Buffer.DATA, tensor.word(_Tensor.DATA))
            f.copy(buffer.at(Buffer.EXTENTS, "i64"), tensor.at(_Tensor.SHAPE, "i64"), 8 * len(port.type.dims()))
        context.at(Context.CANCELLED, "i64").atomic_store(0)
        buffers = (context.word(field, "ptr") for field in (Context.ARGUMENTS, Context.RESULTS))
        fed_back = self._detach_fed_results(context)
        status = f.call(ENTRY, "i64", context, *buffers)
        with f.loop(0, len(self._program.results)) as number:
            system_of(f).free(fed_back.word(number, "ptr"))
        self._explain(status)
        for position, port in enumerate(self._program.results):
            tensor, buffer = outputs.at(position * _TENSOR_WORDS, "i64"), _buffer(context, Context.RESULTS, position)
            rank = len(extents_of(port.type))
            tensor.set_word(_Tensor.DATA, buffer.word(Buffer.DATA))
            tensor.set_word(_Tensor.RANK, rank)
            f.copy(tensor.at(_Tensor.SHAPE, "i64"), buffer.at(Buffer.EXTENTS, "i64"), 8 * rank)
        f.ret(0)

    def _detach_fed_results(self, context: Val) -> Val:
        """The last call's results that are now inputs, which this call must not write over; null for the others."""
        f, results = context.f, len(self._program.results)
        detached = f.stack("i64", max(results, 1))
        with f.loop(0, results) as number:
            detached.set_word(number, 0)
            result = _buffer(context, Context.RESULTS, number)
            with f.loop(0, len(self._program.arguments)) as position:
                offset = _buffer(context, Context.ARGUMENTS, position).word(Buffer.DATA) - result.word(Buffer.DATA)
                with f.when(offset.compare("ult", result.word(Buffer.CAPACITY))):
                    detached.set_word(number, result.word(Buffer.DATA))
                    f.zero(result, 8 * BUFFER_WORDS)
        return detached

    def _check_input(self, tensor: Val, type_: TensorType, name: str) -> None:
        f, shape, code = tensor.f, type_.dims(), InvalidArgumentError.error_code
        rule = f"the input '{name}' must have the shape {format_shape(shape)}"
        with f.when((rank := tensor.word(_Tensor.RANK)).ne(len(shape))):
            self._fail(f, code, [rule, ", got a rank of ", ("%lld", rank)])
        extents = [tensor.word(_Tensor.SHAPE + axis) for axis in range(len(shape))]
        is_wrong, size = f.const(0, "i1"), f.const(type_.dtype.size, "double")
        for got, wanted in zip(extents, shape):
            is_wrong |= got.ne(wanted) if isinstance(wanted, int) else got < 0
            size *= got.convert("sitofp", "double")
        with f.when(is_wrong | (size > _LARGEST_INPUT_BYTES)):
            self._fail(f, code, [rule, ", got ", *_listed(("%lld", extent) for extent in extents)])
        with f.when(tensor.word(_Tensor.DATA).eq(0) & (size > 0)):
            self._fail(f, code, [f"the input '{name}' has no data"])

    def _explain(self, status: Val) -> None:
        f = status.f
        words = f.arguments[0].word(Context.WORDS, "ptr")

        def piece(part: Any) -> Any:
            if isinstance(part, Word):
                number = words.word(part.position, "double" if part.kind == "f" else "i64")
                return _CONVERSIONS.get(part.kind, "%lld"), number
            return str(part)

        with f.when(status.eq(Status.OUT_OF_MEMORY) | status.eq(Status.PAST_THE_LIMIT)):
            self._fail(f, ResourceExhaustedError.error_code, ["a tensor does not fit in memory"])
        with f.when(status.eq(Status.CANCELLED)):
            self._fail(f, CancelledError.error_code, ["the call was cancelled"])
        for number, check in enumerate(self._program.checks):
            with f.when(status.eq(Status.FIRST_CHECK + number)):
                where = check.location.describe()
                pieces = [f"{where}: " if where else ""]
                for part in check.message:
                    pieces += _listed(map(piece, part)) if isinstance(part, tuple) else [piece(part)]
                self._fail(f, ERRORS_BY_NAME[check.error].error_code, pieces)

    def _fail(self, f: Function, code: int, pieces: Sequence[Any]) -> None:
        """A piece is text, or a conversion of printf with its value."""
        pattern = "".join(p.replace("%", "%%").replace("\0", " ") if isinstance(p, str) else p[0] for p in pieces)
        message, text = f.arguments[0].at(self._message_start, "i64"), f.symbol(self._module.string(pattern))
        numbers = [piece[1] for piece in pieces if not isinstance(piece, str)]
        f.call("snprintf", "i32", message, _MESSAGE_BYTES, text, variadic=numbers)
        f.ret(code)


def _buffer(context: Val, field: Context, position: Operand) -> Val:
    return context.word(field, "ptr").at(context.f.integer(position) * BUFFER_WORDS, "i64")


def _listed(items: Iterable[Any]) -> Iterator[Any]:
    yield "["
    for number, item in enumerate(items):
        yield from (",", item) if number else (item,)
    yield "]"
