"""Times matmuls, convolutions, memory-bound kernels and whole models on a GPU, beside eager PyTorch if it is there.

Each result is first checked against the reference backend, and a wrong one makes the exit status 1. Inputs and results
stay on the device, and every call is waited for.

python benchmarks/gpu.py               # needs the `cuda` extra
python benchmarks/gpu.py --simulate    # tiny sizes on the simulator: it checks this script, and its times mean nothing
"""

import argparse
import functools
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import graphkiln as gk
from graphkiln.runtime.cuda.driver import Driver
from graphkiln.runtime.cuda.memory import Allocation
from graphkiln.runtime.cuda.nvidia import open_device
from support import gpu_models

SECONDS_EACH = 1.0
TOLERANCES = {"float16": 1e-2, "float32": 1e-4}
MATMUL_TARGET, BANDWIDTH_TARGET = 0.7, 0.8


class Case(NamedTuple):
    """`gpu_models` and `gpu_peers` each have a function `family`, which takes the type and `sizes`."""

    family: str
    dtype: str
    sizes: dict[str, Any]


def cases(simulate: bool) -> Iterator[Case]:
    side, rows = (64, 8) if simulate else (4096, 16384)
    for dtype in TOLERANCES:
        yield from (Case("matmul", dtype, {"m": m, "k": side, "n": side}) for m in (side, side // 8))
        yield Case(
            "convolution", dtype, {"batch": 1 if simulate else 64, "size": 7 if simulate else 28, "width": side // 32}
        )
        yield from (Case(family, dtype, {"rows": rows, "width": side}) for family in ("gelu", "softmax", "layer_norm"))
        yield Case("resnet", dtype, {"size": 16, "width": 8, "blocks": (1,), "classes": 4} if simulate else {})
        yield Case(
            "bert", dtype, {"length": 8, "width": 32, "heads": 2, "depth": 1, "vocabulary": 9} if simulate else {}
        )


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


def report(case: Case, simulate: bool) -> bool:
    """Print a line of the table, and say whether the result was right."""
    budget = 0.0 if simulate else SECONDS_EACH
    graph, feeds = getattr(gpu_models, case.family)(np.dtype(case.dtype), **case.sizes)
    model = gk.compile(graph, outputs=["out"], target="ptx-sim" if simulate else "cuda")
    driver = model._executable.driver
    run = functools.partial(model.run, {name: resident(driver, array) for name, array in feeds.items()})
    want = gk.compile(graph, outputs=["out"], target="reference").run(feeds)[0].astype(np.float32)
    ours = seconds(run, budget)
    error = np.linalg.norm(np.asarray(run()[0], np.float32) - want) / np.linalg.norm(want)
    is_right = bool(error < TOLERANCES[case.dtype])
    name = " ".join([case.family, case.dtype, "x".join(str(size) for size in case.sizes.values() if not simulate)])
    line = f"{name:36} {error:8.1e} {'' if is_right else 'WRONG':5} {ours * 1e3:10.3f}"
    if theirs := peer_seconds(case, simulate, budget):
        line += f" {theirs * 1e3:10.3f} {theirs / ours:6.2f}x"
        line += f"  target {MATMUL_TARGET}x" if case[:2] == ("matmul", "float16") else ""
        line += "  target 1x" if case.family in ("resnet", "bert") else ""
    if "rows" in case.sizes:
        size = feeds["x"].nbytes
        share = 2 * size / ours / copy_bandwidth(driver, size, budget)
        line += f"  {share:.0%} of a copy's bandwidth, target {BANDWIDTH_TARGET:.0%}"
    print(line, flush=True)
    return is_right


def peer_seconds(case: Case, simulate: bool, budget: float) -> float | None:
    if importlib.util.find_spec("torch") is None:
        return None
    import gpu_peers

    call = gpu_peers.prepare(case.family, case.dtype, "cpu" if simulate else "cuda", case.sizes)
    return None if call is None else seconds(call, budget)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--simulate", action="store_true")
    simulate = parser.parse_args().simulate
    try:
        print("the PTX simulator" if simulate else open_device().device.name)
    except gk.errors.OpError as error:
        print(f"skipped: {error}")
        return 0
    print(f"{'':36} {'error':>8} {'':5} {'ms':>10} {'PyTorch':>10} {'speed':>7}")
    results = [report(case, simulate) for case in cases(simulate)]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
