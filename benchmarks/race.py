"""Time graphkiln beside its peers on the same cases, in one run.

Every peer runs in a process of its own and takes NumPy arrays in and out. Rounds are interleaved, so drift in the
machine's speed hits all engines alike. An engine whose result is wrong is shown but not ranked. Only frozen binary
graphs are raced, and the first results of ONNX Runtime and LiteRT leave out the conversion to their formats. Exits 1 if
graphkiln fails or is wrong on any case. See README.md for the set-up.

With `--precision fast`, any arithmetic counts whose error is within `--tolerance`. ENGINE:MODE enters an engine in one
mode. Without a mode, a peer is in float32 and graphkiln has `Amp("auto")`.
"""

from __future__ import annotations

import argparse
import atexit
import contextlib
import functools
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, TypeAlias

from engines import AMP_MODES, LOADERS, QUANTISED_MODES, Settings, converted_path, engine_and_mode

HERE = Path(__file__).resolve().parent
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1"}
PEERS = ("tf", "xla", "ort", "openvino", "litert")
QUANTISED = [f"{engine}:{mode}" for engine, modes in QUANTISED_MODES.items() for mode in modes]
FAST = ["graphkiln", "graphkiln:f32", *QUANTISED_MODES, "openvino:bf16", *QUANTISED]
"""The usual entrants of `--precision fast`."""
ALSO_FAST = ["tf:bf16", *(f"graphkiln:{mode}" for mode in AMP_MODES)]
BEST_RATIO = 3
"""No single win counts for more in the geomean."""
CONVERSION_GIB, CONVERSION_SECONDS = 12, 300

Rows: TypeAlias = dict[str, dict[str, Any]]


@functools.cache
def _hiding_avx512() -> dict[str, str]:
    """The environment in which a peer sees only AVX2."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    preload = {"LD_PRELOAD": f"{folder}/hide_avx512.so"}
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "hide_avx512.c", "-o", preload["LD_PRELOAD"]], check=True)
    if subprocess.run([sys.executable, "-c", ""], env=os.environ | preload, check=False).returncode:
        sys.exit(1)  # it has said why
    return preload


class Worker(contextlib.AbstractContextManager["Worker"]):
    def __init__(self, engine: str, options: argparse.Namespace, cache: Path) -> None:
        is_ours = engine.startswith("graphkiln")
        settings = Settings(
            options.precision, options.tolerance, options.seconds, options.warm_cache, options.unknown or "none"
        )
        held = {"GRAPHKILN_CPU": "avx2"} if options.avx2 and is_ours else _hiding_avx512() if options.avx2 else {}
        self._process = subprocess.Popen(
            [sys.executable if is_ours else options.peer_python, HERE / "engines.py", json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if is_ours else subprocess.DEVNULL,
            text=True,
            bufsize=1,
            env=os.environ | QUIET | held | {"GRAPHKILN_CACHE_DIR": str(cache / engine)},
        )

    def ask(self, request: str) -> dict[str, Any]:
        with contextlib.suppress(BrokenPipeError):
            print(request, file=self._process.stdin)
            if self._process.stdout and (line := self._process.stdout.readline()):
                return dict(json.loads(line))
        return {"error": f"the process ended with status {self._process.wait()}"}

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._process.communicate()


def conversions(engine: str, mode: str) -> list[tuple[str, str, str]]:
    """The script, format and mode of each step from a GraphDef to the file that the engine reads."""
    if engine == "ort" and mode != "bf16":
        return [("to_onnx.py", "onnx", "f32")] + [("quantise_onnx.py", "onnx", mode)] * (mode != "f32")
    if engine == "litert" and mode != "bf16":
        return [("to_tflite.py", "tflite", mode)]
    return [("quantise_openvino.py", "xml", mode)] if (engine, mode) == ("openvino", "int8") else []


def convert(folders: list[Path], script: str, format_: str, mode: str, python: str) -> None:
    """Before any engine starts, and under a cap: tf2onnx needs about 40 times a model's size."""
    targets = {folder: converted_path(folder, format_, mode) for folder in folders}
    paths = [path for folder, target in targets.items() if not target.exists() for path in (folder, target)]
    if not paths:
        return
    command = [python, HERE / script, "--mode", mode, *paths]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ | QUIET)
    deadline = time.monotonic() + CONVERSION_SECONDS
    while process.poll() is None:
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
        if pages * os.sysconf("SC_PAGE_SIZE") > CONVERSION_GIB << 30 or time.monotonic() > deadline:
            process.kill()
        time.sleep(0.5)


def race(folder: Path, workers: dict[str, Worker], options: argparse.Namespace) -> Rows:
    rows = {engine: worker.ask(f"load {engine} {folder}") for engine, worker in workers.items()}
    times: dict[str, list[float]] = {engine: [] for engine in rows}
    for _ in range(options.rounds):
        for engine, row in rows.items():
            if "error" not in row:
                if not options.unknown:
                    time.sleep(0.1)  # lets the last process's spinning threads go to sleep
                row |= workers[engine].ask(f"time {engine}")
                times[engine].append(row.pop("s", math.nan))
                row["ms"] = 1e3 * statistics.median(times[engine])
    return rows


def race_group(folders: list[Path], options: argparse.Namespace) -> dict[str, Rows]:
    """Cases that share the engines' processes, and a cache folder that starts empty."""
    steps = (step for entrant in options.engines for step in conversions(*engine_and_mode(entrant, options.precision)))
    for step in dict.fromkeys(steps):
        convert(folders, *step, options.peer_python)
    report = {}
    with tempfile.TemporaryDirectory() as cache, contextlib.ExitStack() as stack:
        cold = {}
        for engine in options.engines if options.warm_cache else ():
            with Worker(engine, options, Path(cache)) as worker:
                cold[engine] = worker.ask(f"load {engine} {folders[0]}").get("first_s")
        if options.unknown:  # two processes differ by more than the two compilations do
            workers = dict.fromkeys(options.engines, stack.enter_context(Worker("graphkiln", options, Path(cache))))
        else:
            workers = {engine: stack.enter_context(Worker(engine, options, Path(cache))) for engine in options.engines}
        for folder in folders:
            rows = report[folder.name] = race(folder, workers, options)
            for engine, seconds in cold.items():
                rows[engine]["cold_s"] = seconds
            show(folder.name, rows, options)
    return report


def speedup(rows: Rows, ours: str) -> tuple[float, str] | None:
    """How many times as fast as the best rival, and which that is. Its own modes are rivals only if it has no other."""
    ranked = {entrant: row["ms"] for entrant, row in rows.items() if "error" not in row and row["right"]}
    own = ranked.pop(ours, None)
    if others := [entrant for entrant in rows if entrant.partition(":")[0] != ours.partition(":")[0]]:
        ranked = {entrant: ranked[entrant] for entrant in others if entrant in ranked}
    return (min(ranked.values()) / own, min(ranked, key=ranked.__getitem__)) if own and ranked else None


def show(name: str, rows: Rows, options: argparse.Namespace) -> None:
    found = speedup(rows, options.engines[0])
    verdict = f"{options.engines[0]} is {found[0]:.2f}x as fast as {found[1]}" if found else "not ranked"
    if options.kernels or options.unknown:  # a shared process has no peak or first result for each
        times = (
            f"{e} {'fails' if 'error' in r else format(r['ms'], '.3f') if r['right'] else 'WRONG'}"
            for e, r in rows.items()
        )
        print(f"{name:48}{verdict}  ({', '.join(times)})", flush=True)
        return
    print(name)
    for engine, row in rows.items():
        if "error" in row:
            print(f"  {engine:18}does not run it: {' '.join(row['error'].split())[:90]}")
            continue
        cold = f" (cold {row['cold_s']:5.2f} s)" if row.get("cold_s") else ""
        figures = f"{row['ms']:10.3f} ms  first result {row['first_s']:5.2f} s{cold}  peak {row['peak_mib']:5} MiB"
        figures += f"  error {row['deviation']:.2g}" if "deviation" in row else ""
        print(f"  {engine:18}{figures}{'' if row['right'] else '  WRONG'}")
    print(f"  {verdict}", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", type=Path)
    with_modes = [entrant for entrant in (*FAST, *ALSO_FAST) if ":" in entrant]
    parser.add_argument(
        "--engines",
        help=f"some of {', '.join(LOADERS)}, and with --precision fast of {', '.join(with_modes)}; "
        "the first is ranked against the others",
    )
    parser.add_argument("--precision", choices=["f32", "bf16", "fast"], default="f32")
    parser.add_argument(
        "--tolerance", type=float, default=0.05, help="the relative L2 error allowed below f32; default %(default)s"
    )
    parser.add_argument("--rounds", type=int, help="default 5; 3 with --kernels; 41 with --unknown")
    parser.add_argument("--seconds", type=float, help="of one engine's round; default 0.3, or 0.05 in those two modes")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--avx2", action="store_true", help="hold every engine to AVX2")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--warm-cache", action="store_true", help="load each case once before, with compile caches on")
    modes.add_argument("--unknown", choices=["batch", "all"], help="race unknown dimensions against static ones")
    modes.add_argument("--kernels", action="store_true", help="many small cases: one process for each engine")
    options = parser.parse_args()
    is_fast = options.precision == "fast"
    if options.unknown:
        default, allowed = ["graphkiln-unknown", "graphkiln-static"], LOADERS.keys() - PEERS
    else:
        default, allowed = (FAST, {*LOADERS, *with_modes}) if is_fast else (["graphkiln", *PEERS], LOADERS.keys())
    options.engines = options.engines.split(",") if options.engines else default
    if strangers := [entrant for entrant in options.engines if entrant not in allowed]:
        parser.error(f"cannot race {', '.join(strangers)} in this mode")
    if not 0 <= options.tolerance < math.inf:
        parser.error("--tolerance must be a number from 0 up")
    options.rounds = options.rounds or (3 if options.kernels else 41 if options.unknown else 5)
    options.seconds = options.seconds or (0.05 if options.kernels or options.unknown else 0.3)
    frozen = (folder for folder in options.cases if (folder / "model.pb").exists())
    options.cases = [folder for folder in frozen if "init" not in json.loads((folder / "case.json").read_text())]
    if not options.cases:
        parser.error("none of these folders holds a frozen model.pb")
    return options


def main() -> int:
    options = parse_options()
    report: dict[str, Rows] = {}
    for folders in [options.cases] if options.kernels else ([folder] for folder in options.cases):
        report |= race_group(folders, options)
    if options.json:
        options.json.write_text(json.dumps(report, indent=1))
    if ratios := [found[0] for rows in report.values() if (found := speedup(rows, options.engines[0]))]:
        mean = statistics.geometric_mean(min(ratio, BEST_RATIO) for ratio in ratios)
        print(
            f"{len(ratios)}/{len(report)} ranked; against the best other: geomean {mean:.2f}x, worst {min(ratios):.2f}x"
        )
    ours = [row for rows in report.values() for engine, row in rows.items() if engine.startswith("graphkiln")]
    return int(any("error" in row or not row["right"] for row in ours))


if __name__ == "__main__":
    sys.exit(main())
