"""Checks and times graphkiln on a GPU machine that has no network, and writes one report.

python scripts/gpu_checkup.py gather WHEELS          # on a Linux machine with a network
python scripts/gpu_checkup.py run WHEELS -o REPORT   # on the other, with the Python that has PyTorch and pip

It needs only the standard library and pip, and changes none of that Python's packages.
"""

import argparse
import contextlib
import os
import platform
import re
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import tempfile
import time
import tomllib
import venv
import zipfile
from pathlib import Path
from typing import TextIO

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
NEEDED = [
    *PROJECT["project"]["dependencies"],
    *PROJECT["project"]["optional-dependencies"]["cuda"],
    *(name for name in PROJECT["project"]["optional-dependencies"]["test"] if name.startswith("pytest")),
]
MIB = 1 << 20
MOST_FOR_WHEELS, MOST_WITH_THE_TREE = 60 * MIB, 64 * MIB
SHARES = {"doctor": 2, "tests": 3, "memcheck": 3, "racecheck": 1, "benchmark": 4}
"""Of the time that is left as each step begins, so that a slow one leaves some for the rest."""
STAND_IN = """
import pathlib, sys, tempfile
sys.path.insert(0, {tests!r})
from support.fake_libcuda import FakeCuda
driver = FakeCuda(pathlib.Path(tempfile.mkdtemp(dir={folder!r})))
"""


def size_of(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.is_file())


def repack(wheel: Path) -> None:
    """pip reads LZMA too, which takes a third off LLVM."""
    draft = wheel.with_suffix(".draft")
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(draft, "w") as new:
        for member in old.infolist():
            new.writestr(member, old.read(member), zipfile.ZIP_LZMA)
    min(wheel, draft, key=lambda file: file.stat().st_size).replace(wheel)
    draft.unlink(missing_ok=True)


def gather(folder: Path, python: str, machine: str, without: list[str]) -> int:
    if any(folder.glob("*")):
        sys.exit(f"{folder} is not empty")
    listed = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT, text=True)
    tree = size_of([ROOT / name for name in listed.split("\0")])
    room = min(MOST_FOR_WHEELS, MOST_WITH_THE_TREE - tree)
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 32))]
    download = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", f"--python-version={python}"]
    if subprocess.call([*download, *(f"--platform={tag}_{machine}" for tag in tags), "-d", str(folder), *NEEDED]):
        return 1
    for wheel in list(folder.glob("*.whl")):
        if wheel.name.partition("-")[0].lower() in (re.sub(r"[-.]", "_", name.strip().lower()) for name in without):
            wheel.unlink()
    wheels = sorted(folder.glob("*.whl"), key=lambda wheel: -wheel.stat().st_size)
    for wheel in wheels:
        if size_of(wheels) > room:
            repack(wheel)
        print(f"{size_of([wheel]) / MIB:6.1f} MiB  {wheel.name}", flush=True)
    print(f"{size_of(wheels) / MIB:6.1f} MiB in all, of {room / MIB:.1f} that fit beside a tree of {tree / MIB:.1f}")
    if size_of(wheels) > room:
        sys.exit("that is too much; name more of what the other machine has in --without")
    return 0


def make_environment(folder: Path) -> Path:
    """One that holds this tree's package, and sees this Python's packages behind its own. Gives its site-packages."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    outer = [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), *site.getsitepackages()]
    (packages / "outer.pth").write_text("".join(f"import site; site.addsitedir({path!a})\n" for path in outer))
    for package, source in PROJECT["tool"]["setuptools"]["package-dir"].items():
        shutil.copytree(ROOT / source, packages.joinpath(*package.split(".")), dirs_exist_ok=True)
    return packages


def commands(python: str, given: argparse.Namespace) -> dict[str, list[str]]:
    doctor = [python, "-m", "graphkiln.tools", "doctor", "--target=cuda"]
    workers = min(len(os.sched_getaffinity(0)), 8)
    tests = [python, "-m", "pytest", "tests/backends/ptx", "tests/runtime/cuda", "-m", "gpu", "-k", given.k]
    tests += ["-q", "--tb=short", "-pno:cacheprovider", "-pxdist.plugin", f"-n{workers}"]
    # The bindings ask for functions that a driver may lack, and some tests provoke errors.
    sanitizer = ["compute-sanitizer", "--target-processes=all", "--report-api-errors=no", "--error-exitcode=1"]
    return {
        "doctor": [*doctor, "--target=cpu"],
        "tests": tests,
        "memcheck": [*sanitizer, "--tool=memcheck", *tests],
        "racecheck": [*sanitizer, "--tool=racecheck", *doctor],
        "benchmark": [python, "benchmarks/gpu.py", *["--small"] * given.stand_in],
    }


class Report:
    """Output goes straight to the file, so that it is there even if this process is killed."""

    def __init__(self, file: TextIO, seconds: float) -> None:
        self.file, self._deadline = file, time.monotonic() + seconds
        self.outcomes: dict[str, str] = {}

    def run(self, step: str, command: list[str], share: float = 1) -> bool:
        start = time.monotonic()
        print(f"\n== {step}", file=self.file, flush=True)
        print(f"{step} ...", flush=True)
        # Another project's pytest plugins have no part in these tests.
        environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        environment["PIP_CONFIG_FILE"] = os.devnull  # with --isolated, pip then has only the wheels
        environment.pop("PYTHONPATH", None)  # it would come before the packages that were installed
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=self.file, stderr=self.file, process_group=0
        )
        outcome = "FAILED: interrupted"
        try:
            status = process.wait((self._deadline - start) * share)
            outcome = f"FAILED with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            outcome = "FAILED: out of time"
        finally:
            stop(process)
            self.outcomes[step] = f"{outcome}, {time.monotonic() - start:.0f} s"
        return outcome == "passed"


def stop(process: subprocess.Popen[bytes]) -> None:
    """Ctrl-C comes first, since pytest then says what has failed so far."""
    for how in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, how)
            process.wait(4)


def take_steps(report: Report, folder: Path, given: argparse.Namespace) -> None:
    packages, python = make_environment(folder), str(folder / "bin" / "python")
    install = [python, "-m", "pip", "--isolated", "install", "--no-index", "--no-cache-dir", "--no-warn-conflicts"]
    if not report.run("install", [*install, f"--find-links={given.wheels.resolve()}", *NEEDED]):
        return
    if given.stand_in:
        (packages / "sitecustomize.py").write_text(STAND_IN.format(tests=str(ROOT / "tests"), folder=str(folder)))
    # With no GPU the tests and the benchmark would skip everything, and seem to pass.
    opening = "from graphkiln.runtime.cuda.nvidia import open_device; print(open_device().device)"
    has_gpu = report.run("device", [python, "-c", opening], 0.25)
    steps = {step: command for step, command in commands(python, given).items() if step in given.steps}
    for step, command in list(steps.items()):
        is_usable = shutil.which(command[0]) and not (given.stand_in and command[0] != python)
        if not is_usable or not (has_gpu or step == "doctor"):
            report.outcomes[step] = f"skipped: there is no {f'usable {command[0]}' if has_gpu else 'GPU'}"
            del steps[step]
    for step in list(steps):
        share = SHARES[step] / sum(SHARES[other] for other in steps)
        report.run(step, steps.pop(step), share)


def run(given: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open(given.o, "w") as file, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        report = Report(file, given.seconds)
        against = ", against the stand-in driver: its times mean nothing" if given.stand_in else ""
        print(f"Python {platform.python_version()} on {platform.platform()}{against}", file=file)
        try:
            take_steps(report, Path(folder), given)
        except (KeyboardInterrupt, OSError) as error:
            report.outcomes["script"] = f"FAILED: {error!r}"
        outcomes = report.outcomes | {step: "not reached" for step in given.steps if step not in report.outcomes}
        print("\n== summary", *(f"{step:10} {outcome}" for step, outcome in outcomes.items()), sep="\n", file=file)
    print(given.o.read_text(errors="replace"))
    return int(any(outcome.startswith("FAILED") for outcome in outcomes.values()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(dest="mode", required=True)
    gathering, running = modes.add_parser("gather"), modes.add_parser("run")
    for mode in (gathering, running):
        mode.add_argument("wheels", type=Path)
    gathering.add_argument("--python", default="3.12", help="the other machine's version; by default %(default)s")
    gathering.add_argument("--machine", default="x86_64", help="its processor; by default %(default)s")
    gathering.add_argument("--without", default="numpy,cuda-bindings", help="what it has; by default %(default)s")
    running.add_argument("-o", type=Path, default=Path("gpu-report.txt"), help="the report; by default %(default)s")
    running.add_argument("--steps", nargs="+", choices=SHARES, default=list(SHARES))
    running.add_argument("--seconds", type=float, default=540, help="for all the steps; by default %(default)s")
    running.add_argument("-k", default="", help="chooses among the tests, as for pytest")
    running.add_argument("--stand-in", action="store_true", help="rehearse with no GPU; this needs a C compiler")
    given = parser.parse_args()
    if given.mode == "gather":
        return gather(given.wheels, given.python, given.machine, given.without.split(","))
    return run(given)


if __name__ == "__main__":
    sys.exit(main())
