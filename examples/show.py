"""Print the main columns of the demo's predictions."""

import sys

import polars as pl

with pl.Config(tbl_rows=-1, fmt_str_lengths=60, float_precision=2, tbl_width_chars=140, tbl_hide_dataframe_shape=True):
    print(pl.read_csv(sys.argv[1]).select("message", "prediction", "confidence", "novelty", "reason"))
