"""Times matmuls, convolutions, memory-bound kernels and whole models on a GPU, beside eager PyTorch if it is there.

Each result is checked against the reference backend, and a wrong one makes the exit status 1. Inputs and results stay
on the device, and every call is waited for.

python benchmarks/gpu.py               # needs the `cuda` extra
python benchmarks/gpu.py --small       # tiny sizes, with PyTorch on the CPU: it checks this script
python benchmarks/gpu.py --simulate    # the same on the simulator, whose times mean nothing
"""

import argparse
import functools
import importlib.util
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import graphkiln as gk
from graphkiln.backends.ptx.loading import driver_of
from graphkiln.runtime.cuda.driver import Driver
from graphkiln.runtime.cuda.memory import Allocation
from support import gpu_models

SECONDS_EACH = 0.4
CHECKED_ELEMENTS = 1 << 20
TOLERANCES = {"float16": 1e-2, "float32": 1e-4}
MATMUL_TARGET, BANDWIDTH_TARGET = 0.85, 0.8
BATCH_OF_ONE, MEMORY_BOUND = ("mlp", "resnet", "bert"), ("gelu", "softmax", "layer_norm", "scan")


class Case(NamedTuple):
    """`gpu_models` and `gpu_peers` each have a function `family`, which takes the type and `sizes`."""

    family: str
    dtype: str
    sizes: dict[str, Any]
    is_exported: bool = False
    """Whether each result is handed on by DLPack."""


def cases(small: bool) -> Iterator[Case]:
    side, rows, long = (64, 8, 256) if small else (4096, 16384, 1 << 20)
    for dtype in TOLERANCES:
        yield from (Case("matmul", dtype, {"m": m, "k": side, "n": side}) for m in (side, side // 8, 16, 1))
        yield Case("matmul", dtype, {"m": side // 16, "k": 4 * side, "n": side // 16})
        yield Case("convolution", dtype, {"batch": 1 if small else 64, "size": 7 if small else 28, "width": side // 32})
        yield from (Case(family, dtype, {"rows": rows, "width": side}) for family in ("gelu", "softmax", "layer_norm"))
        yield Case("resnet", dtype, {"size": 16, "width": 8, "blocks": (1,), "classes": 4} if small else {})
        yield Case("bert", dtype, {"length": 8, "width": 32, "heads": 2, "depth": 1, "vocabulary": 9} if small else {})
    yield from (Case("mlp", "float32", {}, is_exported) for is_exported in (False, True))
    yield from (Case(family, "float32", {"rows": 1, "width": long}) for family in ("scan", "sort"))


def seconds(call: Callable[[], object], budget: float) -> float:
    """The median, after enough calls for graphs to be recorded and algorithms chosen."""
    for _ in range(8 if budget else 0):
        call()
    times: list[float] = []
    while not times or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def resident(driver: Driver, array: np.ndarray) -> object:
    memory, stream = Allocation(driver, array.nbytes), driver.create_stream()
    driver.upload(stream, memory.address, array)
    driver.synchronize(stream)
    driver.destroy_stream(stream)
    interface = {"shape": array.shape, "typestr": array.dtype.str, "data": (memory.address, False), "version": 3}
    return SimpleNamespace(__cuda_array_interface__=interface, memory=memory)


def copy_bandwidth(driver: Driver, size: int, budget: float) -> float:
    """Bytes read and written in a second."""
    source, target, stream = Allocation(driver, size), Allocation(driver, size), driver.create_stream()
    driver.fill(stream, source.address, 0x5A, size)

    def copy() -> None:
        driver.copy(stream, target.address, source.address, size)
        driver.synchronize(stream)

    return 2 * size / seconds(copy, budget)


def error_of(result: np.ndarray, graph: object, feeds: dict[str, np.ndarray]) -> float:
    """The reference is slow, so of many independent rows it computes a sample, spread from the first to the last."""
    if not np.isfinite(result).all():
        return math.nan
    if "x" in feeds:
        x = feeds["x"]
        rows = np.unique(np.linspace(0, len(x) - 1, min(len(x), 2 + CHECKED_ELEMENTS // x[0].size), dtype=int))
        result, feeds = result[rows], {"x": x[rows]}
    shapes = {name: array.shape for name, array in feeds.items()}
    want = gk.compile(graph, outputs=["out"], shapes=shapes, target="reference").run(feeds)[0].astype(np.float64)
    return float(np.linalg.norm(result - want) / np.linalg.norm(want))


def measure(case: Case, target: str, small: bool) -> tuple[bool, str]:
    """Whether the result was right, and the rest of its line in the table."""
    budget = 0.0 if small else SECONDS_EACH
    graph, feeds = getattr(gpu_models, case.family)(np.dtype(case.dtype), **case.sizes)
    model = gk.compile(graph, outputs=["out"], target=target)
    driver, peers = model._executable.driver, peers_on("cpu" if small else "cuda")
    run = functools.partial(model.run, {name: resident(driver, array) for name, array in feeds.items()})
    export = peers.torch.from_dlpack if peers and not small else lambda result: result.__dlpack__()
    ours = seconds((lambda: export(run()[0])) if case.is_exported else run, budget)
    error = error_of(np.asarray(run()[0], np.float32), graph, feeds)
    is_right = error < TOLERANCES[case.dtype]
    line = f"{error:8.1e} {'' if is_right else 'WRONG':5} {ours * 1e3:10.3f}"
    if peers:
        theirs = seconds(peers.prepare(case.family, case.dtype, "cpu" if small else "cuda", case.sizes), budget)
        line += f" {theirs * 1e3:10.3f} {theirs / ours:6.2f}x"
        line += f"  target {MATMUL_TARGET}x" if case[:2] == ("matmul", "float16") else ""
        line += "  target over 1x" if case.family in BATCH_OF_ONE else ""
    if case.family in MEMORY_BOUND:
        size = feeds["x"].nbytes
        share = 2 * size / ours / copy_bandwidth(driver, size, budget)
        line += f"  {share:.0%} of a copy's bandwidth, target {BANDWIDTH_TARGET:.0%}"
    return is_right, line


def peers_on(device: str) -> ModuleType | None:
    if importlib.util.find_spec("torch") is None:
        return None
    import gpu_peers

    return gpu_peers if device == "cpu" or gpu_peers.torch.cuda.is_available() else None


def report(case: Case, target: str, small: bool) -> bool:
    try:
        is_right, line = measure(case, target, small)
    except (gk.errors.OpError, RuntimeError) as error:  # PyTorch raises the second
        is_right, line = False, f"FAILED: {error}"
    sizes = "exported" if case.is_exported else "x".join(str(size) for size in case.sizes.values() if not small)
    print(f"{f'{case.family} {case.dtype} {sizes}':36} {line}", flush=True)
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--simulate", action="store_true")
    given = parser.parse_args()
    target, small = "ptx-sim" if given.simulate else "cuda", given.small or given.simulate
    try:
        name = driver_of(target).device.name
    except gk.errors.OpError as error:
        print(f"skipped: {error}")
        return 0
    peers = peers_on("cpu" if small else "cuda")
    print(f"{name}, beside PyTorch {peers.torch.__version__}" if peers else f"{name}; there is no PyTorch for it")
    print(f"{'':36} {'error':>8} {'':5} {'ms':>10} {'PyTorch':>10} {'speed':>7}")
    results = [report(case, target, small) for case in cases(small)]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
