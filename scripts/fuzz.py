"""Fuzz one target with atheris: fuzz.py TARGET FOLDER [SECONDS [libFuzzer's flags]]

FOLDER gets the corpus, and one input for each kind of failure. The run goes on after an exception, and stops at a
crash, at 20 s for one input, or at 3 GiB. It exits 1 if it found anything. Once a failure is fixed, its input goes
into tests/fuzz_findings/TARGET under a name that says what it is.
"""

import hashlib
import os
import random
import sys
import traceback
import warnings
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))


def main(name: str, out: str, seconds: str = "600", *flags: str) -> None:
    # The compiler imports lazily, so this stays in force for the whole run. Graphs go further without its cost.
    if name != "graph":
        atheris.instrument_imports(include=["graphkiln"]).__enter__()
    from support.fuzzing import TARGETS

    warnings.simplefilter("ignore")
    target, folder, seen = TARGETS[name], Path(out).absolute(), set()
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    seeds = target.seeds()
    for seed in [] if target.mutate else seeds:
        (folder / "corpus" / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    @atheris.instrument_func
    def run(data: bytes) -> None:
        try:
            target.run(data)
        except Exception as error:
            cause = error.__cause__ or error
            frame = traceback.extract_tb(cause.__traceback__)[-1]
            if (kind := f"{type(cause).__name__}-{Path(frame.filename).stem}-{frame.lineno}") not in seen:
                seen.add(kind)
                (folder / f"found-{kind}").write_bytes(data)
                print(f"FOUND {kind}: {ascii(str(error))[:300]}", flush=True)

    def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
        rng = random.Random(seed)
        return target.mutate(rng.choice(seeds), rng)

    limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=3072", "-max_len=30000"]
    arguments = [sys.argv[0], *limits, f"-artifact_prefix={folder}/found-", *flags, str(folder / "corpus")]
    if child := os.fork():  # libFuzzer ends the process itself
        sys.exit(bool(os.waitpid(child, 0)[1] or any(folder.glob("found-*"))))
    atheris.Setup(arguments, run, **({"custom_mutator": mutate} if target.mutate else {}))
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
