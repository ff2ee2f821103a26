"""Assembles every kernel of some models with NVIDIA's ptxas, for four architectures. It needs no GPU.

Exits 1 if a module does not assemble, or if a matmul, convolution or attention kernel uses local memory.

python benchmarks/assemble_ptx.py FOLDER...    # each holds cases, which are folders with a case.json
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import graphkiln as gk
from graphkiln._build import plan_model
from graphkiln._options import Options
from graphkiln.dialects.loop.target import GpuTarget
from graphkiln.frontend.selection import Selection
from support.gpu import assemble

ARCHITECTURES = ("sm_75", "sm_80", "sm_90", "sm_120")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--amp", choices=["float16", "bfloat16", "int8", "int16"])
    parser.add_argument("--arch", action="append", help=f"in place of {', '.join(ARCHITECTURES)}")
    options, counts = parser.parse_args(), Counter[str]()
    how = Options(amp=options.amp)
    for file in sorted(file for folder in options.folders for file in folder.rglob("case.json")):
        case = json.loads(file.read_text())
        selection = {key: case[key] for key in ("inputs", "outputs", "signature", "tags", "init") if key in case}
        for arch in options.arch or ARCHITECTURES:
            try:
                planned = plan_model(
                    file.parent / case["model"], Selection(**selection), how, elsewhere=GpuTarget.named(arch)
                )
                ptx = planned.backend.generate(planned.module).plan.ptx
            except (gk.errors.InvalidArgumentError, gk.errors.UnimplementedError) as error:
                print(f"{file.parent.name} does not compile: {error.reason[:100]}")
                counts["models that do not compile"] += 1
                break
            for name, usage in (assemble(ptx, arch) if ptx else {}).items():
                kind = "contractions" if "_gemm_" in name or "_attention_" in name else "other kernels"
                counts[f"{kind} for {arch}"] += 1
                if usage.local_bytes:
                    print(f"{file.parent.name}: {name} has {usage.local_bytes} local bytes on {arch}", flush=True)
                    counts[f"{kind} with local memory"] += 1
    print(", ".join(f"{count} {what}" for what, count in counts.items()))
    return int(not counts or counts["contractions with local memory"] > 0)


if __name__ == "__main__":
    sys.exit(main())
