"""Measures the limits of this machine: its rate of f32 multiply-adds, and of reads from memory."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from graphkiln.backends.cpu.isa import host_machine, isa_of
from graphkiln.runtime.native import memory
from graphkiln.runtime.native.linking import Library
from graphkiln.runtime.processor import host_target

_CHAINS = 12
"""Independent sums, enough to hide the latency of a multiply-add and few enough for 16 registers."""
_STREAMS = 4
_ROUNDS = 1 << 23
_STREAMED_BYTES = 512 << 20
"""Well past the last-level cache."""
_TRIES = 5


class Roofline(NamedTuple):
    flops_per_second: float
    bytes_per_second: float
    cycles_per_second: float
    """The rate of the clock that profiles count in."""

    def least_seconds(self, flops: float, moved: float) -> float:
        return max(flops / self.flops_per_second, moved / self.bytes_per_second)


def _loop(name: str, vector: str, chains: int, step: Callable[[int], str]) -> str:
    """A function of a buffer and a count, in which `step(k)` makes `%new{k}` from `%old{k}` that many times."""
    each = range(chains)
    return "\n".join([
        f"define void @{name}(ptr %data, i64 %count) #0 {{",
        f"entry: %x = load {vector}, ptr %data",
        *(f"%first{k} = load volatile {vector}, ptr %data" for k in each),
        "br label %loop",
        "loop: %i = phi i64 [0, %entry], [%next, %loop]",
        *(f"%old{k} = phi {vector} [%first{k}, %entry], [%new{k}, %loop]" for k in each),
        *map(step, each),
        "%next = add i64 %i, 1  %more = icmp ult i64 %next, %count  br i1 %more, label %loop, label %done",
        "done:",
        *(f"store volatile {vector} %new{k}, ptr %data" for k in each),
        "ret void }",
    ])  # fmt: skip


def _source(lanes: int) -> str:
    vector, fma = f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32"

    def multiply(k: int) -> str:
        return f"%new{k} = call {vector} {fma}({vector} %old{k}, {vector} %x, {vector} %x)"

    def read(k: int) -> str:
        return (
            f"%start{k} = mul i64 %count, {k}  %index{k} = add i64 %start{k}, %i"
            f"  %at{k} = getelementptr {vector}, ptr %data, i64 %index{k}"
            f"  %item{k} = load {vector}, ptr %at{k}  %new{k} = fadd {vector} %old{k}, %item{k}"
        )

    return "\n".join([
        _loop("multiply", vector, _CHAINS, multiply),
        _loop("read_all", vector, _STREAMS, read),
        "define i64 @read_clock() { %now = call i64 @llvm.readcyclecounter()  ret i64 %now }",
        f"declare {vector} {fma}({vector}, {vector}, {vector})",
        "declare i64 @llvm.readcyclecounter()",
        f'attributes #0 = {{ nounwind "min-legal-vector-width"="{32 * lanes}" }}',
    ])  # fmt: skip


def measure_roofline(threads: int, arch: str | None = None) -> Roofline:
    isa = isa_of(host_target(arch), host_machine(arch))
    lanes = isa.vector_bytes // 4
    library = Library(isa.machine.loadable_code(_source(lanes)), ["multiply", "read_all", "read_clock"])
    clock = ctypes.CFUNCTYPE(ctypes.c_int64)(library.addresses["read_clock"])
    steps = _STREAMED_BYTES // (threads * _STREAMS * isa.vector_bytes)
    share = steps * _STREAMS * isa.vector_bytes
    data = memory.allocate(share * threads)
    data[:] = 0  # untouched pages would all be the same one
    parts = [memory.address_of(data) + share * thread for thread in range(threads)]

    def fastest(name: str, count: int) -> float:
        run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.addresses[name])
        times = []
        with ThreadPoolExecutor(threads) as pool:
            for _ in range(_TRIES):
                started = time.perf_counter()
                list(pool.map(run, parts, [count] * threads))
                times.append(time.perf_counter() - started)
        return min(times)

    started, first_cycle = time.perf_counter(), clock()
    flops = 2 * lanes * _CHAINS * _ROUNDS * threads / fastest("multiply", _ROUNDS)
    moved = share * threads / fastest("read_all", steps)
    return Roofline(flops, moved, (clock() - first_cycle) / (time.perf_counter() - started))
