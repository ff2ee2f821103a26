"""What each family of GPU kernels costs, read from NVIDIA's assembler and disassembler. It needs no GPU.

python benchmarks/gpu_costs.py [--arch sm_80] [WORD...]    # only the rows whose names have all the words

regs     registers of a thread; a ! marks spills
warps    that fit on a multiprocessor at once, by registers and shared memory
waves    blocks, over those that fit on the whole card at once
loop     instructions of the main loop, or of the whole kernel if it has none; then their kinds
B/kFLOP  bytes that the main loop reads from global memory, and from shared memory, for 1,000 FLOP
each     instructions for each element of the result, where the kernel has no loop
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from graphkiln._build import plan_model
from graphkiln._options import Options
from graphkiln.dialects.loop.staging import WARP
from graphkiln.dialects.loop.target import GpuTarget
from graphkiln.frontend.selection import Selection
from graphkiln.ir import dims
from graphkiln.runtime.cuda.plan import Launch, walk
from support import gpu_models
from support.gpu import Usage, assemble
from support.sass import CLASSES

REGISTERS, REGISTER_UNIT, SCHEDULERS, RESERVED_SHARED_BYTES = 65536, 8, 4, 1024
MOST_WARPS = {75: 32, 80: 64, 90: 64, 100: 64}
USUAL_MOST_WARPS = 48


def families() -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """A function of `gpu_models`, and its arguments."""
    for dtype in ("float16", "float32"):
        yield from (("matmul", dtype, (rows, 4096, 4096)) for rows in (4096, 512, 16))
        yield from (("convolution", dtype, sizes) for sizes in [(64, 28, 128), (64, 14, 256), (1, 14, 256)])
        yield "attention", dtype, (96, 512, 64)
        for family in ("gelu", "swish", "softmax", "layer_norm", "transpose", "row_sums"):
            yield family, dtype, (1024, 4096)
    yield from ((family, "float32", (1, 1 << 20)) for family in ("running_sums", "ranking"))


def resident_blocks(launch: Launch, usage: Usage, target: GpuTarget) -> int:
    warps = dims.ceildiv(launch.threads, WARP)
    of_a_warp = dims.ceildiv(usage.registers, REGISTER_UNIT) * REGISTER_UNIT * WARP
    most_warps = min(
        REGISTERS // SCHEDULERS // of_a_warp * SCHEDULERS, MOST_WARPS.get(target.capability, USUAL_MOST_WARPS)
    )
    reserved = RESERVED_SHARED_BYTES * target.is_ampere_or_later
    return min(most_warps // warps, (target.shared_bytes + reserved) // max(launch.shared_bytes + reserved, 1))


def row(launch: Launch, usage: Usage, target: GpuTarget, elements: int) -> str:
    blocks, loop = resident_blocks(launch, usage, target), usage.sass.main_loop()
    text = f"  {launch.kernel.lstrip('k_0123456789'):28} {usage.registers:4}{'!' if usage.local_bytes else ' '}"
    text += f" {blocks * launch.threads // WARP:5} {launch.blocks / blocks / target.multiprocessors:6.2f} {len(loop):5}"
    text += "".join(f" {loop.mix()[kind]:7}" for kind in CLASSES)
    if loop is not usage.sass:
        traffic = loop.bytes_moved("LDG", "LDGSTS"), loop.bytes_moved("LDS", "LDSM")
        return text + "".join(f" {1000 * size / loop.flops():6.1f}" for size in traffic)
    threads = launch.threads * launch.blocks
    return text if loop.loops or threads > elements else text + f" {len(loop) * threads / elements:20.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--arch", default="sm_90")
    parser.add_argument("words", nargs="*")
    options = parser.parse_args()
    target = GpuTarget.named(options.arch)
    print(
        f"{target.arch:30}  regs warps  waves  loop {' '.join(f'{kind:>7}' for kind in CLASSES)}       B/kFLOP   each"
    )
    for family, dtype, sizes in families():
        name = f"{family} {dtype} {'x'.join(map(str, sizes))}"
        if all(word in name for word in options.words):
            graph, _ = getattr(gpu_models, family)(np.dtype(dtype), *sizes)
            planned = plan_model(graph, Selection(outputs=["out"]), Options(), elsewhere=target)
            plan = planned.backend.generate(planned.module).plan
            usage, elements = (
                assemble(plan.ptx, target.arch, disassemble=True),
                dims.product(plan.results[0].type.shape),
            )
            print(name)
            for launch in {step.kernel: step for step in walk(plan.steps) if isinstance(step, Launch)}.values():
                print(row(launch, usage[launch.kernel], target, elements), flush=True)


if __name__ == "__main__":
    main()
