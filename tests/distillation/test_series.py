import json

import httpx
import numpy as np
import polars as pl
import pytest
import served

import stillroom as sr
from stillroom.core.series import UNIT, SeriesFormat, parsed

SERIES = ["--student", "elastic", "--elastic.series", "--text-column", "current", "--text-column", "heat"]


def machines(count, seed):
    """The two channels move together or against each other. Neither alone says which."""
    random = np.random.default_rng(seed)
    rows = []
    for sign in random.choice([-1, 1], count):
        wave = np.sin(np.arange(random.integers(20, 40)) * random.uniform(0.3, 1) + random.uniform(0, 7))
        heat = 300 + 20 * sign * wave + random.normal(size=len(wave))
        rows.append((wave.round(3).tolist(), heat.round(1).tolist(), "worn" if sign < 0 else "sound"))
    return pl.DataFrame(rows, ["current", "heat", "label"], orient="row")


@pytest.mark.parametrize(
    "text",
    [
        "[[1.5, 4], [null, -5], [3, 6e1]]",
        "[\n [1.5, 4],\n [NaN, -5],\n [3, 60]\n]",
        "[1.5, null, 3.0]\n[4, -5, 60]",
        "1.5 nan 3\n4 -5 60",
        "[1.5 nan\n 3. ]\n[ 4. -5.\n 60.]",
        "1,5;;3\n4; -5; 60",
        "1,5 NA 3\n4 -5 60",
        "[[1.5, 4.0], [nan, -5.0], [3.0, 60.0]]",
        "1.5;;3;\n[4, -5, 60,]",
        "1.5,,3\n4,-5,60",
    ],
)
def test_a_series_reads_alike_however_it_is_saved(text):
    np.testing.assert_array_equal(parsed(text), [[1.5, 4], [np.nan, -5], [3, 60]])


@pytest.mark.parametrize(
    ("text", "message"),
    [("1 2 3\n4 5", "of one length"), ("hello", "no series of numbers"), ("[]", "no series"), ("1 2", "1 channel,")],
)
def test_what_is_no_such_series_is_named(text, message):
    with pytest.raises(sr.StillroomError, match=message):
        parsed(text, channels=2)


def test_channels_are_standardised_and_a_gap_is_the_mean():
    series = SeriesFormat.fitted(["1 3\n7 7"], most_steps=2)
    assert series.encode(["4 null 1\n7 6 7"]) == ([[2 * UNIT, 0, 0, -UNIT]], [True])


def test_a_series_is_learned_and_predicted_from_the_command_line(command, tmp_path):
    machines(600, 0).write_parquet(tmp_path / "train.parquet")
    new = machines(100, 1)
    new.write_ndjson(tmp_path / "new.jsonl")
    quick = ["--elastic.channels", 2, "--training.epochs", 4]
    assert command("distill", tmp_path / "train.parquet", "--out", tmp_path / "run", *SERIES, *quick)[0] == 0

    status, printed, _ = command("evaluate", tmp_path / "run", tmp_path / "new.jsonl", "--json")
    assert (status, json.loads(printed)["accuracy"] > 0.9) == (0, True)

    steps = [json.dumps(list(zip(*row, strict=True))) for row in new.select("current", "heat").rows()]
    model = sr.Classifier.from_pretrained(tmp_path / "run")
    assert model.predict(steps).equals(model.predict(new))
    with pytest.raises(sr.StillroomError, match="where 2 are expected"):
        model.predict(["1 2 3"])

    with served.process(tmp_path / "run") as (_, url), httpx.Client(base_url=url, trust_env=False) as client:
        (answer,) = client.post("/v1/classify", json={"texts": steps[:1]}).json()["results"]
        assert answer["prediction"] == model.predict(steps[:1])["prediction"][0]
        assert client.post("/v1/classify", json={"texts": ["words"]}).status_code == 422


def test_one_bad_cell_is_refused_before_the_training(command, tmp_path):
    table = machines(60, 0)
    table.vstack(table.head(1).with_columns(pl.col("heat").list.head(3))).write_parquet(tmp_path / "train.parquet")
    status, _, said = command("distill", tmp_path / "train.parquet", "--out", tmp_path / "run", *SERIES)
    assert (status, "of one length" in said, "Training" in said) == (2, True, False)
