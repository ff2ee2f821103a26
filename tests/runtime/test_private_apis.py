"""The private names of llvmlite and CPython still exist, and do what they are used for."""

import contextlib
import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import pytest

from graphkiln.runtime import private_apis


def test_the_llvm_lock_holds_back_calls_into_llvm():
    with ThreadPoolExecutor(1) as pool:
        with private_apis.llvm_lock():
            call = pool.submit(llvm.get_process_triple)
            with pytest.raises(TimeoutError):
                call.result(timeout=0.05)
        assert call.result()


def test_only_an_excused_thread_emits_without_the_lock():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine, module = llvm.Target.from_default_triple().create_target_machine(), llvm.parse_assembly("")
    emit = llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory

    def buffer(context):
        with context:
            return emit(machine, module, 1, ctypes.byref(ctypes.c_char_p()))

    with ThreadPoolExecutor(1) as pool:
        with private_apis.llvm_lock():
            first = pool.submit(buffer, private_apis.emitting_unlocked()).result(timeout=60)
            second = pool.submit(buffer, contextlib.nullcontext())
            with pytest.raises(TimeoutError):
                second.result(timeout=0.05)
        for made in (first, second.result()):
            llvm.ffi.lib.LLVMPY_DisposeMemoryBuffer(made)


def test_a_pass_manager_is_freed_once(monkeypatch):
    library, name, freed = llvm.ffi.lib, "LLVMPY_DisposeNewModulePassManger", []
    dispose = getattr(library, name)
    monkeypatch.setitem(library._fntab, name, lambda passes: freed.append(dispose(passes)))
    passes = llvm.create_new_module_pass_manager()
    private_apis.free_pass_manager(passes)
    passes.close()
    assert len(freed) == 1


@pytest.mark.parametrize("make", [threading.Lock, threading.RLock])
def test_a_lock_that_another_thread_holds_is_released(make):
    lock = make()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lock.acquire).result()
    assert not lock.acquire(blocking=False)
    private_apis.force_release(lock)
    assert lock.acquire(blocking=False)
