"""Runs a compiled program in this process."""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from graphkiln.ir import limits
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import CancelledError, ResourceExhaustedError
from graphkiln.ir.types import ListType, TensorType, static_bytes
from graphkiln.runtime.cores import usable_cores
from graphkiln.runtime.deadlines import check_deadline
from graphkiln.runtime.executable import ArgumentMismatch, HostBinder, conforms
from graphkiln.runtime.native import abi, linking, memory
from graphkiln.runtime.native.abi import BUFFER_WORDS, Buffer, Context, Status
from graphkiln.runtime.native.host_values import unshared
from graphkiln.runtime.native.memory import address_of
from graphkiln.runtime.native.profile import Profile, new_record, read_profile
from graphkiln.runtime.native.program import NativePort, Program, extents_of
from graphkiln.runtime.native.python_entry import can_bind, make_python_function

if TYPE_CHECKING:  # it needs the dialects, so only a program that calls the host or fails a check imports it
    from graphkiln.runtime.native.host_bridge import HostFunction

_PythonCall = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)


class NativeExecutable:
    """A loaded program. Each concurrent call gets a context of its own, which later calls reuse."""

    def __init__(self, program: Program, bind_host: HostBinder, threads: int | None = None) -> None:
        self.program = program
        self._loaded = loaded = _Loaded(program, bind_host, threads or usable_cores())
        self.run: Callable[..., list[Any]] = loaded.run
        if program.only_calls_host:
            self.run = loaded.forward
        elif can_bind(program):
            self.run = make_python_function(
                program,
                loaded.support,
                loaded.entry,
                loaded,
                loaded.run,
                loaded.new_address,
                loaded.fail_at,
            )

    def takes_as_it_is(self, value: object) -> bool:
        return False

    def cancel(self) -> None:
        """Make the calls now running stop at the end of a loop iteration, with `CancelledError`."""
        for context in list(self._loaded.contexts.values()):
            context.fields[Context.CANCELLED] = 1

    def profile(self, *, reset: bool = False) -> Profile:
        """What has been recorded since the last reset."""
        records = [context.cycles for context in self._loaded.contexts.values()]
        found = read_profile(self.program.profiled, records)
        for record in records if reset else ():
            record[:] = 0
        return found


class _HostState:
    """What the host calls of one context share. It is apart from the context so that neither is in a cycle."""

    def __init__(self, functions: Sequence[HostFunction], words: Array) -> None:
        self.functions = functions
        self.words = words
        self.values: dict[int, Any] = {}

    def serve(self, site: int) -> None:
        if site == abi.POLL:  # entering Python has also let signal handlers run
            check_deadline()
        else:
            function = self.functions[site]
            function(self.words[: function.word_count].tolist(), self.values)


class _Context:
    def __init__(self, loaded: _Loaded) -> None:
        program = loaded.program
        self.arena = memory.allocate(program.arena_bytes)
        self.slots, self.arguments, self.results = (
            np.zeros((len(items), BUFFER_WORDS), np.int64)
            for items in (program.slots, program.arguments, program.results)
        )
        self.cycles = new_record(len(program.profiled))
        self.host = _HostState(loaded.host_functions, np.zeros(program.words, np.int64))
        self._serve = self.host.serve
        fields = {
            Context.WEIGHTS: address_of(loaded.weights),
            Context.ARENA: address_of(self.arena),
            Context.SLOTS: address_of(self.slots),
            Context.WORDS: address_of(self.host.words),
            Context.PARALLEL: loaded.support["gk_parallel"],
            Context.THREADS: loaded.threads,
            Context.HOST: loaded.support["gk_python_host"],
            Context.SERVE: id(self._serve),
            Context.ARGUMENTS: address_of(self.arguments),
            Context.RESULTS: address_of(self.results),
            Context.MOST_BYTES: loaded.most_bytes,
            Context.CYCLES: address_of(self.cycles),
        }
        self.fields = np.array([fields.get(field, 0) for field in Context], np.int64)
        self.address = address_of(self.fields)
        is_list = [kind == "list" for kind in program.slots]
        is_list += [isinstance(port.type, ListType) for port in (*program.arguments, *program.results)]
        # At exit a daemon thread may still be using the memory.
        weakref.finalize(self, _release, [*self.slots, *self.arguments, *self.results], is_list).atexit = False


def _release(buffers: Sequence[Array], is_list: Sequence[bool]) -> None:
    for buffer, flag in zip(buffers, is_list):
        memory.release(buffer, is_list=flag)


def _host_functions(program: Program, bind_host: HostBinder) -> list[HostFunction]:
    from graphkiln.runtime.native.host_bridge import HostFunction

    return [HostFunction(site, bind_host) for site in program.host_sites]


class _Loaded:
    def __init__(self, program: Program, bind_host: HostBinder, threads: int) -> None:
        self.program = program
        self.threads = threads
        self.most_bytes = min(limits.get_limits().allocation_bytes + limits.GROWTH * program.given_bytes, sys.maxsize)
        given = (*program.arguments, *(port for site in program.host_sites for port in site.results))
        given_bytes = program.given_bytes + sum(static_bytes(port.type) for port in given)
        limits.check_allocation(program.arena_bytes, "the model's working memory", given=given_bytes)
        self.host_functions = _host_functions(program, bind_host) if program.host_sites else []
        self.support = linking.link_support(program.support).addresses
        self.library = linking.Library(program.code, [abi.ENTRY])
        self.weights = np.array([address_of(array) for array in program.weights], np.int64)
        self.contexts: dict[int, _Context] = {}
        self.entry = self.library.addresses[abi.ENTRY]
        self._call = _PythonCall(self.support["gk_python_call"])
        # Any other model that wants the workers starts them again.
        weakref.finalize(self, ctypes.CFUNCTYPE(None)(self.support["gk_stop_workers"])).atexit = False
        self._idle: list[_Context] = []

    def new_address(self) -> int:
        context = _Context(self)
        self.contexts[context.address] = context
        return context.address

    def fail_at(self, address: int, status: int) -> NoReturn:
        host = self.contexts[address].host
        if status == Status.OUT_OF_MEMORY:
            raise ResourceExhaustedError("a tensor does not fit in memory")
        if status == Status.PAST_THE_LIMIT:
            raise limits.refusal(
                "allocation_bytes", "a tensor or a sum would be far larger than the model and its inputs"
            )
        if status == Status.CANCELLED:
            raise CancelledError("the call was cancelled")
        from graphkiln.runtime.native.host_bridge import failure

        raise failure(self.program.checks[status - Status.FIRST_CHECK], host.words.tolist())

    def _check(self, arguments: Sequence[Any]) -> None:
        ports = self.program.arguments
        if len(arguments) != len(ports) or not all(map(conforms, arguments, [port.type for port in ports])):
            raise ArgumentMismatch

    def forward(self, *arguments: Any) -> list[Any]:
        self._check(arguments)
        handler = self.host_functions[0].handler
        assert handler is not None
        return list(handler(*arguments))

    def run(self, *arguments: Any) -> list[Any]:
        self._check(arguments)
        ports = self.program.arguments
        try:
            context = self._idle.pop()
        except IndexError:
            context = self.contexts[self.new_address()]
        values = context.host.values
        try:
            for port, buffer, argument in zip(ports, context.arguments, arguments):
                _pass_argument(port, buffer, values, argument)
            if status := self._call(self.entry, context.address):
                self.fail_at(context.address, status)
            return [_take_result(port, buffer, values) for port, buffer in zip(self.program.results, context.results)]
        finally:
            values.clear()
            self._idle.append(context)


def _pass_argument(port: NativePort, buffer: Array, values: dict[int, Any], argument: Any) -> None:
    if extents_of(port.type):
        memory.describe(buffer, (len(argument),) if isinstance(port.type, ListType) else argument.shape)
    if port.slot is not None:
        values[port.slot] = argument
    elif isinstance(port.type, ListType):
        memory.write_list(buffer, argument)
    else:
        buffer[Buffer.DATA] = address_of(argument)


def _take_result(port: NativePort, buffer: Array, values: dict[int, Any]) -> Any:
    if port.slot is not None:
        return unshared(values[port.slot])
    if isinstance(port.type, ListType):
        return memory.read_list(buffer, int(buffer[Buffer.EXTENTS]), port.type.element.dtype)
    assert isinstance(port.type, TensorType)
    return memory.read_tensor(buffer, port.type.dtype)
