"""Fuzz one target with atheris: fuzz.py TARGET FOLDER [SECONDS [libFuzzer's flags]]

FOLDER gets the corpus, and one input for each kind of failure: a foreign exception, a crash, 5 s of CPU time, or an
allocation that no limit refused first. The run goes on after each, and exits 1 if there was any. Once a failure is
fixed, its input goes into tests/fuzz_findings/TARGET under a name that says what it is.
"""

import hashlib
import os
import random
import resource
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))


MOST_SECONDS, MOST_BYTES = 5, 2 << 30


class Hang(BaseException):
    pass


def hang(*_: object) -> None:
    raise Hang


def main(name: str, out: str, seconds: str = "600", *flags: str) -> None:
    # The compiler imports lazily, so this stays in force for the whole run. Graphs go further without its cost.
    if name not in ("graph", "keras_config"):
        atheris.instrument_imports(include=["graphkiln"]).__enter__()
    from support.fuzzing import TARGETS

    warnings.simplefilter("ignore")
    target, folder, seen = TARGETS[name], Path(out).absolute(), set()
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    seeds = target.seeds()
    for seed in [] if target.mutate else seeds:
        (folder / "corpus" / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    for seed in seeds[:: len(seeds) // 10 + 1]:  # imports must not count as a hang
        target.run(seed)

    @atheris.instrument_func
    def run(data: bytes) -> None:
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            target.run(data)
        except (Exception, Hang) as error:
            cause = error.__cause__ or error.__context__ or error
            frame = traceback.extract_tb(cause.__traceback__)[-1 - isinstance(cause, Hang)]
            if (kind := f"{type(cause).__name__}-{Path(frame.filename).stem}-{frame.lineno}") not in seen:
                seen.add(kind)
                (folder / f"found-{kind}").write_bytes(data)
                print(f"FOUND {kind}: {ascii(str(error))[:300]}", flush=True)

    def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
        rng = random.Random(seed)
        return target.mutate(rng.choice(seeds), rng)[:most_bytes]

    ends = time.monotonic() + float(seconds)
    while (left := round(ends - time.monotonic())) > 0:
        if child := os.fork():  # libFuzzer ends the process itself
            os.waitpid(child, 0)
            continue
        signal.signal(signal.SIGPROF, hang)
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
        limits = [f"-max_total_time={left}", f"-timeout={4 * MOST_SECONDS}", "-max_len=50000"]
        arguments = [sys.argv[0], *limits, f"-artifact_prefix={folder}/found-", *flags, str(folder / "corpus")]
        atheris.Setup(arguments, run, **({"custom_mutator": mutate} if target.mutate else {}))
        atheris.Fuzz()
    sys.exit(any(folder.glob("found-*")))


if __name__ == "__main__":
    main(*sys.argv[1:])
