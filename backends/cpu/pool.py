"""The thread pool, written in LLVM IR over the system's threads so that installing needs no C compiler.

Each thread starts on its own range of the items, which keeps the same data in the same core's cache from call to call,
and then takes from the others' ranges. The caller never waits for a worker that has not started, and leaves out one
whose core is busy with other work. Workers spin briefly between jobs and then sleep.
"""

from __future__ import annotations

from enum import IntEnum

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.systems import CORE_MASK_BYTES, system_of
from graphkiln.backends.llvm.code import Function, Module, Variable
from graphkiln.backends.llvm.values import Operand, Val
from graphkiln.passes.loop.cpu import tuning

MOST_THREADS = 256
_RECORD_WORDS = 64


class _Pool(IntEnum):
    BUSY = 0
    STARTED = 1
    CALLERS_CORE = 2
    """The core that the workers are kept off, plus 1."""


class _Thread(IntEnum):
    """Fields that different threads write are on different cache lines. A job is on the line of its `STATE`."""

    STATE = 0
    ASLEEP = 1
    TASK = 2
    PARAMETERS = 3
    PIECE = 4
    THREADS = 5
    NEXT = 16
    END = 17
    HANDLE = 24
    RESTS_UNTIL = 25
    MUTEX = 32
    WAKE = 48


class _State(IntEnum):
    IDLE = 0
    POSTED = 1
    RUNNING = 2
    DISMISSED = 3


def _field(f: Function, thread: Operand, field: _Thread) -> Val:
    return f.symbol("pool").at((f.integer(thread) + 1) * _RECORD_WORDS + field, "i64")


def emit_pool(module: Module, isa: Isa) -> None:
    size = 8 * _RECORD_WORDS * (MOST_THREADS + 1)
    module.globals["pool"] = f"internal global [{size} x i8] zeroinitializer, align 128"
    forget = module.define("gk_forget_workers", "void", [], linkage="")  # a forked child has none of them
    forget.zero(forget.symbol("pool"), size)
    _emit_work(module)
    _emit_worker(module, isa)
    _emit_parallel(module, isa)
    _emit_stop(module)


def _emit_work(module: Module) -> None:
    f = module.define("work", "void", ["i64", "ptr", "ptr", "i64", "i64"])
    me, task, parameters, piece, threads = f.arguments
    with f.loop(me, me + threads) as turn:
        owner = (turn < threads).select(turn, turn - threads)
        end = _field(f, owner, _Thread.END).load("i64")
        with f.forever() as exhausted:
            f.jump(exhausted, _field(f, owner, _Thread.NEXT).atomic_load() >= end)
            begin = _field(f, owner, _Thread.NEXT).atomic_add(piece)
            f.jump(exhausted, begin >= end)
            f.call(task, "void", parameters, begin, (begin + piece).min(end), me)


def _spin(isa: Isa, spins: Variable) -> None:
    count = spins.get() + 1
    spins.set(count)
    isa.pause(count.f)


def _emit_worker(module: Module, isa: Isa) -> None:
    f = module.define("worker", "ptr", ["ptr"])
    me = f.arguments[0].convert("ptrtoint", "i64")
    state, asleep, mutex = (_field(f, me, field) for field in (_Thread.STATE, _Thread.ASLEEP, _Thread.MUTEX))
    isa.set_float_mode(isa.flushing(isa.float_mode(f)))
    spins = Variable(f.const(0))
    with f.forever():
        with f.when(state.atomic_load().eq(_State.POSTED)), f.when(state.atomic_replace(_State.POSTED, _State.RUNNING)):
            pointers = (_field(f, me, field).load("ptr") for field in (_Thread.TASK, _Thread.PARAMETERS))
            counts = (_field(f, me, field).load("i64") for field in (_Thread.PIECE, _Thread.THREADS))
            f.call("work", "void", me, *pointers, *counts)
            state.atomic_store(_State.IDLE, "release")
            spins.set(0)
        with f.when(state.atomic_load().eq(_State.DISMISSED)):
            f.ret(0)
        _spin(isa, spins)
        with f.when(spins.get() > tuning.SPINS_BEFORE_SLEEP):
            system_of(f).lock(mutex)
            asleep.atomic_store(1)
            # Any wake-up starts a new spell of spinning: the job may be gone, but more are likely to follow.
            with f.when(state.atomic_load().eq(_State.IDLE)):
                system_of(f).wait(_field(f, me, _Thread.WAKE), mutex)
            asleep.atomic_store(0)
            system_of(f).unlock(mutex)
            spins.set(0)


def _start_workers(f: Function, wanted: Val) -> Val:
    """Returns the threads that there are to use, which are fewer if the system refuses more."""
    started = f.symbol("pool").at(_Pool.STARTED, "i64")
    with f.forever() as enough:
        number = started.load("i64") + 1
        f.jump(enough, number >= wanted)
        system_of(f).initialize(_field(f, number, _Thread.MUTEX), _field(f, number, _Thread.WAKE))
        argument = number.convert("inttoptr", "ptr")
        handle = _field(f, number, _Thread.HANDLE)
        f.jump(enough, system_of(f).start_thread(handle, f.symbol("worker"), argument))
        started.store(number)
        f.symbol("pool").set_word(_Pool.CALLERS_CORE, 0)
    return wanted.min(started.load("i64") + 1)


def _keep_workers_off_this_core(f: Function) -> None:
    """Linux may wake a worker on its waker's core and leave it there, where it does no good, beside an idle core."""
    pool, core = f.symbol("pool"), f.call("sched_getcpu", "i32").convert("sext", "i64")
    with f.when((core + 1).ne(pool.word(_Pool.CALLERS_CORE)) & core.compare("ult", 8 * CORE_MASK_BYTES)):
        pool.set_word(_Pool.CALLERS_CORE, core + 1)
        mask = f.stack("i8", CORE_MASK_BYTES)
        with f.when(f.call("sched_getaffinity", "i32", f.const(0, "i32"), CORE_MASK_BYTES, mask).eq(0)):
            mask.set_word(core // 64, mask.word(core // 64) & ~(f.const(1) << core % 64))
            with f.loop(1, pool.word(_Pool.STARTED) + 1) as thread:  # an empty mask is refused, which is as well
                handle = _field(f, thread, _Thread.HANDLE).load("i64")
                f.call("pthread_setaffinity_np", "i32", handle, CORE_MASK_BYTES, mask)


def _await_worker(f: Function, isa: Isa, thread: Val, started: Val) -> None:
    """A worker that loses its core in the middle of a piece holds up the call. One that keeps doing so is rested."""
    state, spins = _field(f, thread, _Thread.STATE), Variable(f.const(0))
    with f.when(state.atomic_load().ne(_State.IDLE)), f.when(~state.atomic_replace(_State.POSTED, _State.IDLE)):
        waiting = system_of(f).nanoseconds(f)
        with f.forever() as finished:
            f.jump(finished, state.atomic_load().eq(_State.IDLE))
            _spin(isa, spins)
            with f.when(spins.get() > tuning.SPINS_BEFORE_YIELDING):
                system_of(f).yield_core(f)
        with f.when(spins.get() > tuning.SPINS_BEFORE_SLEEP // 8):
            now, rests_until = system_of(f).nanoseconds(f), _field(f, thread, _Thread.RESTS_UNTIL)
            with f.when(now - waiting > (waiting - started).max(tuning.SHORTEST_STALL_NS)):
                rest = ((now - waiting) * tuning.REST_FOR_EACH_STALL).min(tuning.LONGEST_REST_NS)
                again = now < rests_until.load("i64") + rest // 2
                rests_until.store(now + again.select(rest, 0))


def _tell(f: Function, thread: Val, state: _State) -> None:
    _field(f, thread, _Thread.STATE).atomic_store(state)
    asleep = _field(f, thread, _Thread.ASLEEP)
    with f.when(asleep.atomic_load().ne(0)), f.when(asleep.atomic_replace(1, 0)):
        system_of(f).lock(_field(f, thread, _Thread.MUTEX))
        system_of(f).unlock(_field(f, thread, _Thread.MUTEX))
        system_of(f).wake(_field(f, thread, _Thread.WAKE))


def _emit_stop(module: Module) -> None:
    """Ends the workers, unless a call is using them."""
    f = module.define("gk_stop_workers", "void", [], linkage="")
    pool = f.symbol("pool")
    with f.when(pool.at(_Pool.BUSY, "i64").atomic_replace(0, 1)):
        with f.loop(1, pool.word(_Pool.STARTED) + 1) as thread:
            _tell(f, thread, _State.DISMISSED)
            system_of(f).join_thread(_field(f, thread, _Thread.HANDLE))
            f.zero(_field(f, thread, _Thread.STATE), 8 * _RECORD_WORDS)
        pool.set_word(_Pool.STARTED, 0)
        pool.at(_Pool.BUSY, "i64").atomic_store(0, "release")


def _emit_parallel(module: Module, isa: Isa) -> None:
    f = module.define("gk_parallel", "void", ["ptr", "ptr", "i64", "i64", "i64"], linkage="")
    task, parameters, items, grain, allowed = f.arguments
    busy = f.symbol("pool").at(_Pool.BUSY, "i64")
    with f.when(~busy.atomic_replace(0, 1)):  # another call has the workers, and so the other cores
        f.call(task, "void", parameters, 0, items, 0)
        f.ret()
    threads = _start_workers(f, allowed.min(items // grain).min(MOST_THREADS))
    if isa.system == "linux":
        _keep_workers_off_this_core(f)
    piece = grain.max(items // (threads * tuning.PIECES_FOR_EACH_THREAD))
    with f.loop(0, threads) as thread:
        _field(f, thread, _Thread.NEXT).store(items * thread // threads)
        _field(f, thread, _Thread.END).store(items * (thread + 1) // threads)
    job = {_Thread.TASK: task, _Thread.PARAMETERS: parameters, _Thread.PIECE: piece, _Thread.THREADS: threads}
    started = system_of(f).nanoseconds(f)
    with f.loop(1, threads) as thread, f.when(started >= _field(f, thread, _Thread.RESTS_UNTIL).load("i64")):
        for field, value in job.items():
            _field(f, thread, field).store(value)
        _tell(f, thread, _State.POSTED)
    f.call("work", "void", 0, task, parameters, piece, threads)
    with f.loop(1, threads) as thread:
        _await_worker(f, isa, thread, started)
    busy.atomic_store(0, "release")
