"""A CPython function that reads NumPy arrays, calls a program's entry without the GIL, and wraps its results.

Going through ctypes would cost several microseconds, which is more than a small model takes.
"""

from __future__ import annotations

import functools
from enum import IntEnum

from graphkiln.backends.cpu.systems import system_of
from graphkiln.backends.llvm.code import Function, Module, Variable
from graphkiln.backends.llvm.values import Val
from graphkiln.runtime.native.abi import BUFFER_WORDS, Binding, Buffer, Callback, Context, Status

_CONTIGUOUS_AND_ALIGNED = 0x101
_WRITEABLE = 0x400
_LARGEST_COPIED_RESULT = 16 << 10
"""A larger result keeps the memory that it was computed in, if it fills half of that."""


class _Array(IntEnum):
    """The words of NumPy's `PyArrayObject`, which its ABI fixes."""

    TYPE = 1
    DATA = 2
    RANK = 3
    EXTENTS = 4
    DTYPE = 7
    FLAGS = 8


class _Loan(IntEnum):
    """What the capsule that owns a large result points to."""

    DATA = Buffer.DATA
    CAPACITY = Buffer.CAPACITY
    POSITION = 2
    BINDING = 3
    """A reference to the array that holds the binding."""


def _emit_end_loan(module: Module) -> None:
    """A dropped result goes back to an idle context, because the system must clear fresh pages before each use."""
    f = module.define("end_loan", "void", ["ptr"])
    loan = f.call("PyCapsule_GetPointer", "ptr", *f.arguments, f.const(0, "ptr"))
    holder = loan.word(_Loan.BINDING, "ptr")
    context = holder.word(_Array.DATA, "ptr").word(Binding.IDLE, "ptr")
    with f.when(context.ne(0)):
        buffer = context.word(Context.RESULTS, "ptr").at(loan.word(_Loan.POSITION) * BUFFER_WORDS, "i64")
        with f.when(buffer.word(Buffer.CAPACITY).eq(0)):
            f.copy(buffer, loan, 8 * Buffer.SIZE)
            loan.set_word(_Loan.DATA, 0)
    system_of(f).free(loan.word(_Loan.DATA, "ptr"))
    f.call("free", "void", loan)
    f.call("Py_DecRef", "void", holder)


def _emit_host(module: Module) -> None:
    """An exception stays set until the entry returns. A ctypes callback would lose one that a signal raised."""
    f = module.define("gk_python_host", "i64", ["ptr", "i64"], linkage="")
    context, site = f.arguments
    lock = f.call("PyGILState_Ensure", "i32")
    outcome = _call_with_numbers(context.word(Context.SERVE, "ptr"), site)
    f.call("Py_DecRef", "void", outcome)
    f.call("PyGILState_Release", "void", lock)
    f.ret(outcome.eq(0).select(f.const(Status.HOST_ERROR), Status.OK))


def _call_with_numbers(function: Val, *numbers: Val) -> Val:
    f = function.f
    arguments, outcome = f.stack("ptr", len(numbers)), Variable(f.const(0, "ptr"))
    objects = [f.call("PyLong_FromLongLong", "ptr", number) for number in numbers]
    for position, number in enumerate(objects):
        arguments.set_word(position, number)
    with f.when(functools.reduce(Val.__and__, (number.ne(0) for number in objects))):
        outcome.set(f.call("PyObject_Vectorcall", "ptr", function, arguments, len(numbers), f.const(0, "ptr")))
    for number in objects:
        f.call("Py_DecRef", "void", number)
    return outcome.get()


def _emit_call(module: Module) -> None:
    """Runs an entry without the GIL, on the buffers of its context."""
    f = module.define("gk_python_call", "i64", ["ptr", "ptr"], linkage="")
    entry, context = f.arguments
    context.set_word(Context.CANCELLED, 0)
    thread = f.call("PyEval_SaveThread", "ptr")
    status = f.call(entry, "i64", context, context.word(Context.ARGUMENTS, "ptr"), context.word(Context.RESULTS, "ptr"))
    f.call("PyEval_RestoreThread", "void", thread)
    f.ret(status)


def emit_python_entry(module: Module) -> None:
    _emit_end_loan(module)
    _emit_host(module)
    _emit_call(module)
    f = module.define("gk_python_run", "ptr", ["ptr", "ptr", "i64"], linkage="")
    callbacks, arrays, count = f.arguments
    binding = _callback(callbacks, Callback.BINDING).word(_Array.DATA, "ptr")
    with f.when(~_all_conform(binding, arrays, count)):
        general = _callback(callbacks, Callback.GENERAL_RUN)
        f.ret(f.call("PyObject_Vectorcall", "ptr", general, arrays, count, f.const(0, "ptr")))
    context = _acquire_context(callbacks, binding)
    arguments, results = (context.word(field, "ptr") for field in (Context.ARGUMENTS, Context.RESULTS))
    with f.loop(0, count) as position:
        array, buffer = arrays.word(position, "ptr"), arguments.at(position * BUFFER_WORDS, "i64")
        buffer.set_word(Buffer.DATA, array.word(_Array.DATA))
        with f.loop(0, _rank(array)) as axis:
            buffer.set_word(axis + Buffer.EXTENTS, array.word(_Array.EXTENTS, "ptr").word(axis))
    status = f.call("gk_python_call", "i64", binding.word(Binding.ENTRY, "ptr"), context)

    answer = Variable(f.const(0, "ptr"))
    with f.when(status.eq(Status.OK)):
        answer.set(_wrap_results(_callback(callbacks, Callback.BINDING), results))
    with f.when(status.ne(Status.OK) & status.ne(Status.HOST_ERROR)):
        _call_with_numbers(_callback(callbacks, Callback.RAISE), context.convert("ptrtoint", "i64"), status)
    context.set_word(Context.NEXT, binding.word(Binding.IDLE))
    binding.set_word(Binding.IDLE, context)
    f.ret(answer.get())


def _callback(callbacks: Val, position: Callback) -> Val:
    return callbacks.f.call("PyTuple_GetItem", "ptr", callbacks, position)


def _rank(array: Val) -> Val:
    return array.word(_Array.RANK, "i32").convert("sext", "i64")


def _all_conform(binding: Val, arrays: Val, count: Val) -> Val:
    f = binding.f
    conform, decided = Variable(f.const(0, "i1")), f.label()
    f.jump(decided, count.ne(binding.word(Binding.ARGUMENT_COUNT)))
    with f.loop(0, count) as position:
        array, wanted = (
            arrays.word(position, "ptr"),
            binding.word(Binding.SIGNATURE, "ptr").at(position * BUFFER_WORDS, "i64"),
        )
        f.jump(decided, array.word(_Array.TYPE).ne(binding.word(Binding.ARRAY_TYPE)))
        f.jump(decided, array.word(_Array.DTYPE).ne(wanted.word(Buffer.DATA)))
        f.jump(decided, (array.word(_Array.FLAGS, "i32") & _CONTIGUOUS_AND_ALIGNED).ne(_CONTIGUOUS_AND_ALIGNED))
        f.jump(decided, (_rank(array) + 1).ne(wanted.word(Buffer.AXES)))
        with f.loop(0, _rank(array)) as axis:
            extent = wanted.word(axis + Buffer.EXTENTS)
            f.jump(decided, (extent >= 0) & extent.ne(array.word(_Array.EXTENTS, "ptr").word(axis)))
    conform.set(1)
    f.place(decided)
    return conform.get()


def _acquire_context(callbacks: Val, binding: Val) -> Val:
    """The GIL guards the list of idle contexts."""
    f = binding.f
    idle = binding.word(Binding.IDLE, "ptr")
    context = Variable(idle)
    with f.when(idle.ne(0)):
        binding.set_word(Binding.IDLE, idle.word(Context.NEXT))
    with f.when(idle.eq(0)):
        address = f.call("PyObject_CallNoArgs", "ptr", _callback(callbacks, Callback.NEW_CONTEXT))
        with f.when(address.eq(0)):
            f.ret(address)
        context.set(f.call("PyLong_AsVoidPtr", "ptr", address))
        f.call("Py_DecRef", "void", address)
    return context.get()


def _wrap_results(holder: Val, results: Val) -> Val:
    """A list of arrays, or null with an exception set."""
    binding = holder.word(_Array.DATA, "ptr")
    f, count = binding.f, binding.word(Binding.RESULT_COUNT)
    items, done = f.call("PyList_New", "ptr", count), f.label()
    answer = Variable(items)

    def require(pointer: Val) -> Val:
        with f.when(pointer.eq(0)):
            f.call("Py_DecRef", "void", items)
            answer.set(0)
            f.jump(done)
        return pointer

    require(items)
    with f.loop(0, count) as position:
        buffer = results.at(position * BUFFER_WORDS, "i64")
        wanted = binding.word(Binding.SIGNATURE, "ptr").at(
            (position + binding.word(Binding.ARGUMENT_COUNT)) * BUFFER_WORDS, "i64"
        )
        data, size = buffer.word(Buffer.DATA, "ptr"), buffer.word(Buffer.SIZE)
        copied = (size <= _LARGEST_COPIED_RESULT) | (size * 2 < buffer.word(Buffer.CAPACITY))
        array = require(_new_array(f, binding, wanted.word(Buffer.DATA, "ptr"), buffer, copied))
        f.call("PyList_SetItem", "i32", items, position, array)
        with f.when(copied):
            f.copy(array.word(_Array.DATA, "ptr"), data, size)
        with f.when(~copied):
            loan = f.call("malloc", "ptr", 8 * len(_Loan))
            owner = require(f.call("PyCapsule_New", "ptr", loan, f.const(0, "ptr"), f.symbol("end_loan")))
            f.copy(loan, buffer, 8 * Buffer.SIZE)
            loan.set_word(_Loan.POSITION, position)
            loan.set_word(_Loan.BINDING, holder)
            f.call("Py_IncRef", "void", holder)
            f.zero(buffer, 8 * Buffer.SIZE)
            f.call(binding.word(Binding.SET_BASE, "ptr"), "i32", array, owner)
    f.place(done)
    return answer.get()


def _new_array(f: Function, binding: Val, dtype: Val, buffer: Val, with_own_memory: Val) -> Val:
    null = f.const(0, "ptr")
    rank, extents = (buffer.word(Buffer.AXES) - 1).convert("trunc", "i32"), buffer.at(Buffer.EXTENTS, "i64")
    data = with_own_memory.select(null, buffer.word(Buffer.DATA, "ptr"))
    flags = with_own_memory.select(f.const(0, "i32"), _CONTIGUOUS_AND_ALIGNED | _WRITEABLE)
    f.call("Py_IncRef", "void", dtype)  # the array takes this reference
    make, kind = (binding.word(field, "ptr") for field in (Binding.NEW_ARRAY, Binding.ARRAY_TYPE))
    return f.call(make, "ptr", kind, dtype, rank, extents, null, data, flags, null)
