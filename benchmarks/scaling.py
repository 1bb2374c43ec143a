"""The command line's start-up time, and how the time and memory of `predict` grow with the table.

    python benchmarks/scaling.py MODEL TABLE

TABLE is a CSV file whose rows are drawn, with replacement, to make the tables.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROWS = (4_100, 41_000)  # The smaller one fills a whole chunk.
DRAW = "import polars as p, sys; _, a, n, b = sys.argv; p.read_csv(a).sample(int(n), with_replacement=True, seed=0)"


def cost(*arguments):
    """Seconds and peak megabytes. A child's peak counts its parent's memory, so this script imports nothing large."""
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "stillroom", *arguments], **quiet).pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("table")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:

        def predicting(rows):
            table = Path(folder, f"{rows}.csv")
            subprocess.check_call([sys.executable, "-c", f"{DRAW}.write_csv(b)", arguments.table, str(rows), table])
            return "predict", arguments.model, table, "--out", Path(folder, "out.csv")

        for name, command in (("--help", ["--help"]), ("one row", predicting(1))):
            print(f"{name}: {statistics.median(cost(*command)[0] for _ in range(5)):.2f} s", flush=True)

        small, large = (cost(*predicting(rows)) for rows in ROWS)
        for rows, (seconds, megabytes) in zip(ROWS, (small, large), strict=True):
            print(f"{rows:,} rows: {seconds:.1f} s, {megabytes:.0f} MB")
        print(f"Ten times the rows: {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.2f}x the memory")


if __name__ == "__main__":
    main()
