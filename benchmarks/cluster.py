"""The rates from which a large table's time follows: `predict` alone, on a local Ray cluster, and with no model.

    python benchmarks/cluster.py RUN TABLE [--rows 8192]

TABLE's texts are repeated into a folder of Parquet files. With no model, the workers answer at once, which leaves what
the command itself and Ray can move: the rate past which more workers are of no use.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import polars as pl

from stillroom.cli import main as stillroom
from stillroom.core import cluster
from stillroom.inference import streaming
from stillroom.inference.classifier import CHUNK_ROWS, Scores

FILES, ROWS_WITH_NO_MODEL = 2, 2**20


def rate(run, texts, rows, out, *flags):
    table = pl.DataFrame({"id": range(rows), "text": texts.gather(np.arange(rows) % len(texts))})
    for number, part in enumerate(table.iter_slices(rows // FILES)):
        part.write_parquet(out / "table" / f"part-{number}.parquet", mkdir=True)
    start = time.perf_counter()
    stillroom(["predict", run, str(out / "table"), "--out", str(out / "scored"), *flags])
    return rows / (time.perf_counter() - start), pl.read_parquet(out / "scored")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("table")
    parser.add_argument("--rows", type=int, default=2 * CHUNK_ROWS)
    arguments = parser.parse_args()
    run, texts, start = arguments.run, pl.read_csv(arguments.table)["text"], time.perf_counter()
    cores = cluster.connect().cluster_resources()["CPU"]
    print(f"Ray starts in {time.perf_counter() - start:.0f} s.")

    with TemporaryDirectory() as scratch:
        alone, expected = rate(run, texts, arguments.rows, Path(scratch, "alone"))
        spread, found = rate(run, texts, arguments.rows, Path(scratch, "spread"), "--ray")
        print(f"Rows a second and core: {alone / cores:.0f} alone, and {spread / cores:.0f} on Ray.")
        print(f"The results are {'equal' if found.equals(expected) else 'not equal'} to the bit.")

        luck, classes = np.random.default_rng(0), len(expected["prediction"].unique())
        canned = Scores(luck.dirichlet([1] * classes, CHUNK_ROWS).astype("f4"), *luck.random((4, CHUNK_ROWS), "f4"))
        with patch.object(streaming, "_scorer", lambda *_: lambda texts: (canned, 0)):
            before = time.process_time()
            most = rate(run, texts, ROWS_WITH_NO_MODEL, Path(scratch, "none"), "--ray")[0]
        own = ROWS_WITH_NO_MODEL / (time.process_time() - before)
        print(f"With no model: {most:,.0f} rows a second, and {own:,.0f} a second of the command's own processor time.")


if __name__ == "__main__":
    main()
