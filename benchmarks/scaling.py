"""The command line's start-up time, and how the time and memory of `predict` grow with the table.

    python benchmarks/scaling.py [--rows 1000000] [--budget BUDGET] MODEL TABLE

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

IN_MEMORY = """
import sys, time, polars, stillroom
model = stillroom.Classifier.from_pretrained(sys.argv[1], budget=sys.argv[3])
texts = polars.read_csv(sys.argv[2])["text"].to_list()
model.predict(texts[:100])
start = time.perf_counter()
model.predict(texts)
print(len(texts) / (time.perf_counter() - start))
"""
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
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--budget", default="auto")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:

        def predicting(rows):
            table = Path(folder, f"{rows}.csv")
            subprocess.check_call([sys.executable, "-c", f"{DRAW}.write_csv(b)", arguments.table, str(rows), table])
            return "predict", arguments.model, table, "--budget", arguments.budget, "--out", Path(folder, "out.csv")

        for name, command in (("--help", ["--help"]), ("one row", predicting(1))):
            print(f"{name}: {statistics.median(cost(*command)[0] for _ in range(5)):.2f} s", flush=True)

        sizes = (arguments.rows // 10, arguments.rows)
        small, large = (cost(*predicting(rows)) for rows in sizes)
        for rows, (seconds, megabytes) in zip(sizes, (small, large), strict=True):
            print(f"{rows:,} rows: {seconds:.1f} s, {megabytes:.0f} MB")
        print(f"Ten times the rows: {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.2f}x the memory")

        given = [arguments.model, Path(folder, f"{sizes[0]}.csv"), arguments.budget]
        rate = float(subprocess.check_output([sys.executable, "-c", IN_MEMORY, *given]))
        print(f"In memory: {rate:,.0f} rows a second. The larger file keeps {sizes[1] / large[0] / rate:.0%} of that.")


if __name__ == "__main__":
    main()
