"""Times what the host spends on a repeated GPU call: graphkiln and cuda-bindings, over a libcuda that does nothing.

It needs a C compiler and no GPU. Nothing is computed, so no result is checked. The exit status is 1 if a row that has
a target misses it.

python benchmarks/gpu_host_time.py
"""

import ctypes
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import graphkiln as gk
from graphkiln.ir.types import I32
from support.graph_builder import Graph

TARGET_MICROSECONDS = 8
CALLS, ROUNDS = 50, 600
LIBCUDA = """
#include <stdlib.h>
#include <string.h>
static int nothing(void) { return 0; }
static int host(void **out, size_t size) { return *out = malloc(size), 0; }
static int one(int *out) { return *out = 1, 0; }
static int version(int *out) { return *out = 12090, 0; }
static int name(char *out) { return *out = 0, 0; }
static int attribute(int *out, int key) { return *out = key == 75 ? 9 : key == 76 ? 0 : key == 16 ? 132 : 232448, 0; }
static int fresh(size_t *out) { static size_t last = 1ul << 40; return *out = last += 1 << 24, 0; }
static const struct { const char *name; void *function; } entries[] = {
  {"cuDeviceGetCount", one}, {"cuMemHostAlloc", host},
  {"cuDriverGetVersion", version}, {"cuDeviceGetName", name}, {"cuDeviceGetAttribute", attribute},
  {"cuDeviceTotalMem", fresh}, {"cuMemAlloc", fresh}, {"cuStreamCreate", fresh},
};
int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, void *found) {
  *function = strcmp(name, "cuGetProcAddress") ? (void *)nothing : (void *)cuGetProcAddress_v2;
  for (size_t n = 0; n < sizeof entries / sizeof *entries; n++)
    if (!strcmp(name, entries[n].name)) *function = entries[n].function;
  return 0;
}
"""


def install_libcuda() -> None:
    """The bindings then find it under the driver's name."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "libcuda.so.1")
        command = ["cc", "-O2", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-o", str(path)]
        subprocess.run(command, input=LIBCUDA.encode(), check=True)
        ctypes.CDLL(str(path))


def model_of(layers: int, dtype: Any = np.float32) -> gk.Model:
    """Integers are looked up in a table first, which checks them."""
    g = Graph()
    x = g.placeholder("x", [None, 64], dtype)
    if dtype == np.int32:
        x = g.op("GatherV2", g.const(np.arange(9.0)), x, g.const(0, np.int32))
    for _ in range(layers):
        x = g.op("Softmax", g.op("MatMul", x, g.const(np.eye(64))))
    return gk.compile(g.proto, outputs=[g.op("Neg", x)], target="cuda")


def rows() -> Iterator[tuple[str, bool, Callable[[], object]]]:
    """Each with whether the target holds for it."""
    one, many, checked, host = model_of(0), model_of(10), model_of(10, np.int32), np.zeros((8, 64), np.float32)
    interface = {"shape": host.shape, "typestr": "<f4", "data": (1 << 32, False), "version": 3}
    foreign = SimpleNamespace(__cuda_array_interface__=interface)
    x = one(foreign)
    feeds, capsule = {many.inputs[0].name: x}, one(foreign).__dlpack__()
    g = Graph()
    ids = gk.compile(g.proto, outputs=[g.op("Cast", g.placeholder("x", [8, 64]), DstT=I32)], target="cuda")(x)
    tensor = SimpleNamespace(__dlpack__=lambda stream: capsule, __dlpack_device__=lambda: (2, 0))
    yield "one kernel", True, lambda: one(x)
    yield "many kernels", True, lambda: many(x)
    yield "many kernels, by run", True, lambda: many.run(feeds)
    yield "many kernels and a check", True, lambda: checked(ids)
    yield "__cuda_array_interface__ in", True, lambda: many(foreign)
    yield "DLPack in", False, lambda: many(tensor)
    yield "DLPack in and out", False, lambda: many(tensor).__dlpack__(stream=1)
    yield "NumPy in and out", False, lambda: many(host)


def main() -> int:
    install_libcuda()
    cases = list(rows())
    # In turns, so that a busy spell slows every row alike.
    rounds = [[timeit.timeit(call, number=CALLS) for _, _, call in cases] for _ in range(ROUNDS)]
    misses = 0
    for (name, has_target, _), microseconds in zip(cases, np.min(rounds, 0) / CALLS * 1e6):
        print(f"{name:30} {microseconds:6.1f} us" + f"  target {TARGET_MICROSECONDS}" * has_target)
        misses += has_target and microseconds > TARGET_MICROSECONDS
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
