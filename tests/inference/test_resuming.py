import os

import polars as pl
import pytest
import tiny

from stillroom.inference import resuming, streaming
from stillroom.inference.classifier import Engine

NO_PROCESS = 2**30
TABLE = tiny.table(100, seed=3)


@pytest.fixture
def scored(monkeypatch):
    """The sizes of the chunks that the model is given. A run stops at the chunk that `stop` numbers."""
    monkeypatch.setattr(resuming, "SHORT_RUN_SECONDS", 0)
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 20)
    score = Engine.score
    seen = {"rows": [], "stop": None}

    def counting(engine, texts):
        if texts and len(seen["rows"]) == seen["stop"]:
            raise KeyboardInterrupt
        seen["rows"] += [len(texts)] * bool(texts)
        return score(engine, texts)

    monkeypatch.setattr(Engine, "score", counting)
    return seen


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_stopped_run_goes_on_and_a_finished_one_leaves_nothing(command, toy_run, tmp_path, scored, name):
    TABLE.write_csv(table := tmp_path / "table.csv")
    folder = tmp_path / "results"
    command("predict", toy_run, table, "--out", tmp_path / name)

    scored.update(rows=[], stop=3)
    assert command("predict", toy_run, table, "--out", folder / name)[0] == 130
    (folder / f".stillroom-{NO_PROCESS}.{name}").write_text("What a kill leaves.")
    (folder / f".stillroom-{NO_PROCESS}.{name}.parts-x1").mkdir()
    others = {f".2024.{name}", f".stillroom-{os.getppid()}.{name}"}
    for other in others:
        (folder / other).touch()

    scored.update(rows=[], stop=None)
    status, _, said = command("predict", toy_run, table, "--out", folder / name)
    assert (status, scored["rows"], "Resuming after 60 rows" in said) == (0, [20, 20], True)
    assert (folder / name).read_bytes() == (tmp_path / name).read_bytes()
    assert {path.name for path in folder.iterdir()} == {name, *others}


@pytest.mark.parametrize(("change", "chunks"), [("row", 4), ("budget", 5), ("damage", 5)])
def test_scores_of_other_texts_or_another_budget_are_not_used(command, toy_run, tmp_path, scored, change, chunks):
    TABLE.write_csv(table := tmp_path / "table.csv")
    scored.update(stop=3)
    command("predict", toy_run, table, "--out", tmp_path / "out.csv", "--budget", "full")

    if change == "row":
        TABLE.with_columns(TABLE["text"].clone().scatter(25, "soup")).write_csv(table)
    for path in (tmp_path / ".out.csv.scores").iterdir() if change == "damage" else ():
        path.write_bytes(path.read_bytes()[:100])
    scored.update(rows=[], stop=None)
    command("predict", toy_run, table, "--out", tmp_path / "out.csv", "--budget", 0 if change == "budget" else "full")
    assert (len(scored["rows"]), len(pl.read_csv(tmp_path / "out.csv"))) == (chunks, 100)
