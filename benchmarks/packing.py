"""`sr.pack` on two published length histograms, beside TRL's packer and, if it is installed, seqpacker.

    python benchmarks/packing.py DATA

DATA holds length_histograms/, with wikipedia_512.csv and squad_1_1_384.csv (columns length and count). TRL packs token
lists and not lengths, so it gets at most a million of them, of one byte a token, and `sr.pack` is timed on those too.
"""

import argparse
import importlib.util
import time
from pathlib import Path

import datasets
import numpy as np
import polars as pl
import pyarrow as pa
from trl.data_utils import pack_dataset

import stillroom as sr

SETS = {"wikipedia_512": 512, "squad_1_1_384": 384}
MOST_FOR_TRL = 1_000_000


def fastest(job, rounds=3):
    times = []
    for _ in range(rounds):
        start, result = time.perf_counter(), job()
        times.append(time.perf_counter() - start)
    return min(times), result


def compare(name, lengths, capacity):
    seconds, rows = fastest(lambda: sr.pack(lengths, capacity))
    assert np.bincount(rows, lengths).max() <= capacity
    print(f"{name}: {len(lengths):,} documents in {rows.max() + 1:,} rows, {seconds:.3f} s")

    if importlib.util.find_spec("seqpacker"):
        import seqpacker

        theirs, packed = fastest(lambda: seqpacker.pack_sequences(lengths, capacity, strategy="obfd"))
        print(f"  seqpacker: {len(packed.bins):,} rows, {theirs / seconds:.1f}x the time")
    else:
        print("  seqpacker is not installed")

    some = lengths[:MOST_FOR_TRL]
    tokens = pa.ListArray.from_arrays(np.r_[0, some.cumsum()].astype(np.int32), np.zeros(some.sum(), np.int8))
    table = datasets.Dataset(pa.table({"input_ids": tokens}), fingerprint=name)
    seconds, rows = fastest(lambda: sr.pack(some, capacity))
    print(f"  of {len(some):,}: {rows.max() + 1:,} rows, {seconds:.3f} s")
    for title, options in (("as it comes", {}), ("all in one batch", {"batch_size": None})):
        theirs, packed = fastest(lambda o=options: pack_dataset(table, capacity, "bfd", map_kwargs=o), rounds=1)
        print(f"  TRL, {title}: {len(packed):,} rows, {theirs / seconds:.0f}x the time", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    datasets.disable_progress_bars()
    for name, capacity in SETS.items():
        counts = pl.read_csv(parser.parse_args().data / "length_histograms" / f"{name}.csv")
        compare(name, np.random.default_rng(0).permutation(np.repeat(counts["length"], counts["count"])), capacity)


if __name__ == "__main__":
    main()
