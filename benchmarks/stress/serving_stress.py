"""64 clients send 100,000 tagged requests to a batching server, whose version is swapped nine times meanwhile.

Every answer and every error is checked. Each version holds a table of 16 MB, so one that is not freed shows.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.serving import Server, write_version
from support.serving.stress import NAME, Stress, tagged_model

TABLE_ROWS = 2_000_000


def main(requests: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_version(folder, 1, tagged_model(1, TABLE_ROWS))
        with Server(folder, f"--model_name={NAME}", "--enable_batching") as server:
            started = time.monotonic()
            stress = Stress(server, folder, requests, swaps=9, table_rows=TABLE_ROWS).run(clients=64)
            print(f"{stress.sent:,} requests in {time.monotonic() - started:.0f} s: {dict(stress.outcomes)}")
            print(f"versions that answered: {sorted(stress.versions_seen)}")
            print("server's MiB before each swap:", *(f"{size / 2**20:.0f}" for size in stress.memory))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("requests", nargs="?", type=int, default=100_000)
    main(**vars(parser.parse_args()))
