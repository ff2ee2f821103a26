"""64 threads send 100,000 tagged requests, one in twenty malformed. Exits 1 if any gets what is not its own.

python benchmarks/stress/batch_stress.py    # needs the `test` extra
"""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.batch_stress import mismatches

THREADS, REQUESTS = 64, 100_000
FORMS = {"function": "BatchFunction", "split": "BatchFunction with splitting", "unbatch": "Batch and Unbatch"}


def main() -> int:
    failed = False
    for form, title in FORMS.items():
        started = time.perf_counter()
        wrong = mismatches(form, "cpu", THREADS, REQUESTS)
        print(f"{title}: {len(wrong)} of {REQUESTS:,} wrong, in {time.perf_counter() - started:.0f} s", *wrong[:5])
        failed = failed or bool(wrong)
    return int(failed)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    sys.exit(main())
