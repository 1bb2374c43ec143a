from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from studies import pages
from studies.__main__ import STUDIES
from studies.budgets import tasks
from studies.comparisons import Comparison, Results, Side, judge
from studies.runner import Bench, Cell, locked, run_cells
from studies.statistics import crossed

SKILL = {"trivial": 0.0, "idle": 0.0, "lazy": 0.0, "good": 1.0, "twin": 1.0, "better": 1.5}
CELLS = [Cell("task", arm, seed) for arm in SKILL for seed in range(5)]


def noisy(bench, cell):
    return {"score": np.random.default_rng([list(SKILL).index(cell.arm), cell.seed]).normal(SKILL[cell.arm], 1, 400)}


def test_a_stopped_study_goes_on_and_leaves_a_held_cell_to_its_holder(tmp_path):
    bench, done = Bench(tmp_path, tmp_path, None), []

    def tiring(bench, cell):
        if len(done) == 3:
            done.append(None)
            raise KeyboardInterrupt
        done.append(cell)
        return noisy(bench, cell)

    with locked(bench.file(CELLS[0]), wait=True), pytest.raises(KeyboardInterrupt):
        run_cells(bench, CELLS, tiring)
    run_cells(bench, CELLS, tiring)

    assert done == [*CELLS[1:4], None, CELLS[0], *CELLS[4:]]


def test_equivalence_is_claimed_only_between_arms_that_beat_the_baseline(tmp_path):
    def side(arm):
        return Side("task", arm, "score")

    run_cells(bench := Bench(tmp_path, tmp_path, None), CELLS, noisy)
    pairs = [
        ("twin", "good", 0.3),
        ("idle", "lazy", 0.3),
        ("better", "good", 0.3),
        ("twin", "good", 0.01),
        ("idle", "good", None),
    ]
    named = [Comparison("all", side(first), side(second), margin) for first, second, margin in pairs]
    results = Results(bench, CELLS, dict.get)
    findings = judge(results, named, lambda results, one: results.difference(one, side("trivial")))

    assert [one.outcome for one in findings] == ["equivalent", "untested", "higher", "open", "lower"]


def test_an_equivalence_is_not_corrected_for_comparisons_that_claim_none(tmp_path):
    run_cells(bench := Bench(tmp_path, tmp_path, None), CELLS, noisy)
    results = Results(bench, CELLS, dict.get)
    pair = Side("task", "twin", "score"), Side("task", "good", "score")
    gap = crossed(results.difference(*pair))
    named = [Comparison("all", *pair, abs(gap.mean) + gap.half_width), *[Comparison("all", *pair)] * 20]

    assert judge(results, named, lambda results, one: results.values(one))[0].outcome == "equivalent"


def test_publishing_replaces_the_tables_and_keeps_the_words(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "Words\n<!-- main -->\nold\n<!-- end -->\nMore\n<!-- cost -->\n<!-- end -->"
    )
    (plot := tmp_path / "plot.png").write_text("picture")
    pages.publish(page, {"main": r"new \1", "cost": "an hour"}, plot)

    assert page.read_text() == "Words\n<!-- main -->\nnew \\1\n<!-- end -->\nMore\n<!-- cost -->\nan hour\n<!-- end -->"
    assert page.with_suffix(".png").read_text() == "picture"


@pytest.mark.parametrize("scale", ["cpu", "paper"])
@pytest.mark.parametrize("name", STUDIES)
def test_every_named_comparison_has_its_cells(name, scale):
    design = import_module(f"studies.{name}.design")
    cells, comparisons = (part(design.SCALES[scale]) for part in (design.cells, design.comparisons))

    assert len(set(cells)) == len(cells)
    assert {side[:2] for one in comparisons for side in (one.first, one.second)} <= {cell[:2] for cell in cells}


def test_a_listops_expression_has_the_value_that_python_gives_it():
    names = {10: "min([", 11: "max([", 12: "int(np.median([", 13: "(lambda s: sum(s) % 10)(["}
    for seed in range(50):
        tokens, value = tasks.expression(np.random.default_rng(seed), 3, 5)
        source, open_ones = "", []
        for token in tokens:
            if token in names:
                open_ones.append(token)
            source += names.get(token) or (f"{token}," if token < 10 else "]))," if open_ones.pop() == 12 else "]),")
        assert eval(source) == (value,)


def test_the_splits_of_listops_share_no_expression():
    task = import_module("studies.budgets.design").SCALES["smoke"].tasks["listops"]
    parts = tasks.splits(Path(), "listops", task)
    rows = [tuple(row) for part in parts.values() for row in part.tokens]

    assert len(set(rows)) == len(rows)
