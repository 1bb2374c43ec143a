import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tiny
from labellers import answer, copied, fill, session_of, wrong_topic

import stillroom as sr
from stillroom.data.record import RoleRecord
from stillroom.inference.folder import Manifest
from stillroom.inference.policy import default_after
from stillroom.labelling.rows import KeptRows

TABLE = tiny.table(tiny.TOY_ROWS)
FRESH = tiny.table(400, seed=7)
STORED = Path(__file__).parents[1] / "promises" / "stored"


@pytest.fixture
def run(toy_run, tmp_path):
    return copied(toy_run, tmp_path)


def looks(run):
    return [look for look in Manifest.load(run / "model").ledger.looks if look.against == "labels"]


def stored(run):
    """Give the manifest, with the default policy's certificate in place of the whole graph's."""
    manifest = Manifest.load(run / "model")
    certificate = json.loads(json.dumps(manifest.policies[manifest.default_policy].certificate.summary()))
    return json.loads((run / "model/stillroom.json").read_text()) | {"certificate": certificate}


def test_a_filled_sheet_certifies_the_frozen_model_and_renews_what_describes_it(run, command):
    weights = {file.name: file.read_bytes() for file in (run / "model").iterdir()}
    status, printed, _ = command("certify", run, fill(run / "to_label.xlsx"), "--json")
    result = json.loads(printed)

    assert (status, result["certified"], result["labels_wanted"]) == (0, True, 0)
    assert result["coverage"] > 0.8
    assert stored(run)["certificate"] == result["certificate"]
    assert stored(run)["certificate"]["against"] == "labels"
    changed = {name for name, content in weights.items() if (run / "model" / name).read_bytes() != content}
    assert changed == {"stillroom.json", "README.md"}
    for file in ("report.html", "metrics.json", "model/README.md"):
        assert result["verdict"][0] in (run / file).read_text()
    assert "How the model was made" in (run / "report.html").read_text()
    assert "Agreement with the teacher" in (run / "model/README.md").read_text()


def test_the_certificate_counts_what_predict_answers(run):
    table = FRESH.with_columns(label=pl.when(pl.int_range(400) % 90 == 0).then(pl.lit("food")).otherwise("label"))
    certificate = sr.certify(run, table)["certificate"]

    record = RoleRecord.load(run, stored(run)["sha256"]["model.onnx"])
    unseen = table.filter(~record.seen(table["text"].to_list())).unique("text", keep="first")
    predicted = sr.Classifier.from_pretrained(run).predict(unseen["text"].to_list())
    wrong = (predicted["prediction"] != unseen["label"]) & ~predicted["abstain"]
    assert wrong.sum() > 0
    expected = (len(unseen), (~predicted["abstain"]).sum(), wrong.sum())
    assert (certificate["rows"], certificate["answered"], certificate["errors"]) == expected


def test_rows_that_trained_or_tuned_the_model_are_ignored_and_counted(run):
    counts = json.loads((run / "metrics.json").read_text())["rows"]
    seen = RoleRecord.load(run, stored(run)["sha256"]["model.onnx"]).seen(TABLE["text"].to_list())
    spoiled = TABLE.with_columns(label=pl.when(pl.Series(seen)).then(pl.lit("food")).otherwise("label"))
    result = sr.certify(run, spoiled)

    assert result["certified"]
    assert result["rows"]["ignored"] == counts["training"] + counts["tuning"]
    assert "trained or tuned the model" in result["verdict"][-1]
    with pytest.raises(sr.StillroomError, match="trained or tuned the model, so none can test it"):
        sr.certify(run, TABLE.filter(seen))


def test_the_same_rows_in_any_order_are_one_look_and_new_rows_are_another(run):
    first = sr.certify(run, FRESH)
    again = sr.certify(run, FRESH.reverse())
    other = sr.certify(run, tiny.table(400, seed=8))

    assert [result["look"]["number"] for result in (first, again, other)] == [1, 1, 2]
    assert [look.risk for look in looks(run)] == pytest.approx([0.06, 0.02])


def test_too_few_labels_spend_nothing_change_nothing_and_are_kept(run):
    before = stored(run)
    result = sr.certify(
        run, fill(run / "to_label.xlsx", lambda place, text: tiny.topic_of(text) if place < 20 else None)
    )

    assert (result["certified"], result["changed"], stored(run)) == (False, False, before)
    assert "too few even with no mistake" in result["verdict"][0]
    page = session_of(run).state()["certify"]
    assert (page["done"], page["wanted"] - page["done"]) == (20, result["labels_wanted"])


def test_a_near_miss_says_how_many_more_labels_would_do_and_that_its_count_is_no_pass(run):
    table = FRESH[:100].with_columns(
        label=pl.Series(
            [wrong_topic(text) if row < 2 else tiny.topic_of(text) for row, text in enumerate(FRESH["text"][:100])]
        )
    )
    result = sr.certify(run, table)

    assert not result["certified"]
    assert 0 < result["labels_wanted"] < 1000
    assert f"About {result['labels_wanted']} more labels" in result["advice"][0]
    assert "That is no pass" in result["summary"]["errors"][1]


def test_a_poor_model_is_told_to_improve_and_its_sheet_for_that_cannot_certify(run):
    result = sr.certify(
        run, fill(run / "to_label.xlsx", lambda place, text: (tiny.topic_of, wrong_topic)[place % 2](text))
    )

    assert (result["certified"], result["labels_wanted"]) == (False, None)
    assert "must improve" in result["advice"][0]
    assert not stored(run)["certificate"]["certified"]
    renamed = shutil.copy(fill(run / "to_improve.xlsx"), run / "mine.xlsx")
    for sheet in (run / "to_improve.xlsx", renamed):
        with pytest.raises(sr.StillroomError, match=r"A model picked the rows .* --annotations"):
            sr.certify(run, sheet)


@pytest.mark.parametrize("skipped", [None, "Cannot tell"])
def test_skipped_rows_count_as_wrong(run, skipped):
    sheet = fill(run / "to_label.xlsx", lambda place, text: skipped if place % 8 == 3 else tiny.topic_of(text))
    result = sr.certify(run, sheet)

    assert not result["certified"]
    assert result["rows"]["cannot_tell"] == result["certificate"]["refused"] > 20
    assert any("could not tell" in sentence for sentence in result["verdict"])


def test_rows_that_a_sheet_skipped_still_count_in_a_later_test_without_it(run):
    sheet = fill(
        run / "to_label.xlsx", lambda place, text: None if place > 90 and place % 6 == 1 else tiny.topic_of(text)
    )
    first, second = sr.certify(run, sheet), sr.certify(run)

    assert (second["certified"], second["certificate"], second["look"]) == (False, first["certificate"], first["look"])
    assert sr.certify(run, fill(sheet))["certified"]


def test_blanks_that_sorting_has_moved_to_the_end_are_not_dropped(run):
    table = FRESH[:160].with_columns(label=pl.when(pl.int_range(160) % 11 != 3).then("label"))

    assert sr.certify(run, table)["rows"]["cannot_tell"] > 10
    with pytest.raises(sr.StillroomError, match=r"ends with 1\d rows with no label"):
        sr.certify(run, table.sort("label", nulls_last=True))


def test_labels_that_other_claims_cannot_use_are_named_and_spend_nothing(run):
    answer(session_of(run, min_precision={"food": 0.9}))

    with pytest.raises(sr.StillroomError, match="cannot be used yet"):
        sr.certify(run)
    assert sr.certify(run, min_precision={"food": 0.9})["summary"]["usable"].startswith("Yes, for the labels")


def test_a_pool_that_is_too_small_for_any_model_asks_for_no_label_and_no_improvement(run):
    state = session_of(run, max_error=0.005).state()
    assert (state["certify"]["wanted"], state["start"]) == (0, "verdict")

    answer(session_of(run), 80)
    assert not sr.certify(run, min_recall={"food": 0.95})["changed"]
    assert looks(run) == []


def test_a_table_that_is_too_small_to_pass_shows_nothing_of_its_labels_but_can_refute(run):
    wrong = FRESH[:45].with_columns(label=pl.Series(list(map(wrong_topic, FRESH["text"][:45]))))
    assert sr.certify(run, wrong) == sr.certify(run, FRESH[:45])

    sr.certify(run, tiny.table(400, seed=8))
    assert sr.certify(run, wrong)["changed"]
    assert not stored(run)["certificate"]["certified"]


def test_a_sheet_with_one_label_filled_in_is_no_random_sample_and_loses_nothing(run):
    sheet = fill(run / "to_label.xlsx", lambda place, text: "food" if tiny.topic_of(text) == "food" else None)

    with pytest.raises(sr.StillroomError, match=r"skips \d+ rows .* no random sample"):
        sr.certify(run, sheet)
    assert looks(run) == []
    assert len(session_of(run).run.store.read()) > 40
    with pytest.raises(sr.StillroomError, match="cannot be used yet"):
        sr.certify(run)


def test_chosen_samples_are_refused_with_their_cause(run):
    table = tiny.table(900, seed=9)
    confidence = sr.Classifier.from_pretrained(run).predict(table)["confidence"]
    easy = confidence > confidence.median()
    for chosen, cause in (
        (table.filter(easy), "much surer"),
        (table.filter(pl.col("label") != "food"), "very different shares|much surer"),
        (table.with_columns(label=pl.when(easy).then("label")), "unlike its blank ones"),
    ):
        with pytest.raises(sr.StillroomError, match=f"plainly no random sample: .*({cause})"):
            sr.certify(run, chosen)
    assert looks(run) == []


def test_each_mistake_of_a_user_gets_its_own_message(run, tmp_path):
    FRESH.write_excel(foreign := tmp_path / "to_label.xlsx")
    for arguments, settings, message in (
        ((run,), {}, "No new label has been entered"),
        ((run, run / "to_label.xlsx"), {}, "holds no labels"),
        ((run, foreign), {}, "a sheet from another run"),
        ((run, FRESH.with_columns(pl.col("label").replace("food", "fod"))), {}, 'the label "fod" in data row'),
        ((run, FRESH), {"min_recall": "fod=0.9"}, 'names "fod", but the labels are'),
        ((run, FRESH), {"min_recall": "food=95"}, "a share above 0 and below 1"),
        ((run, FRESH), {"min_precision": ["food=0.9", "FOOD=0.8"]}, "twice"),
        ((STORED / "classifier-1", FRESH), {}, "no run folder"),
        ((tmp_path / "nowhere", FRESH), {}, "There is no folder"),
    ):
        with pytest.raises(sr.StillroomError, match=message):
            sr.certify(*arguments, **settings)
    assert looks(run) == []


def test_a_run_that_does_not_know_its_rows_or_has_a_damaged_graph_is_refused(run, tmp_path):
    shutil.copytree(STORED / "classifier-1", tmp_path / "released/model")
    with pytest.raises(sr.StillroomError, match="an older version wrote it"):
        sr.certify(tmp_path / "released", FRESH)

    answer(session_of(run), 100)
    with (run / "model/model.onnx").open("ab") as graph:
        graph.write(b"\0")
    with pytest.raises(sr.StillroomError, match=r"model\.onnx is damaged"):
        sr.certify(run)


def test_claims_about_one_label_are_stored_stated_and_usable_without_an_error_limit(run, command, tmp_path):
    result = sr.certify(run, FRESH, min_recall={"FOOD": 0.9}, min_precision={"sport": 0.9})
    claims = [(claim["measure"], claim["label"], claim["limit"]) for claim in stored(run)["certificate"]["claims"]]

    assert result["certified"]
    assert claims == [("recall", "food", 0.1), ("precision", "sport", 0.1)]
    assert 'truly are "food" get that label or are set aside' in result["verdict"][0]
    assert stored(run)["certificate"]["max_error"] is None
    FRESH.write_csv(tmp_path / "fresh.csv")
    assert command("evaluate", run, tmp_path / "fresh.csv", "--report", tmp_path / "page.html")[0] == 0
    assert len(sr.certify(run, tiny.table(400, seed=8))["certificate"]["claims"]) == 2


def test_a_failed_stricter_claim_leaves_the_certificate_and_labels_that_refute_it_do_not(run):
    earned = sr.certify(run, FRESH)["certificate"]
    slip = FRESH.with_columns(label=pl.when(pl.int_range(400) < 8).then(pl.lit("food")).otherwise("label"))
    stricter = sr.certify(run, slip, max_error=0.015)

    assert (stricter["certified"], stricter["changed"], len(looks(run))) == (False, False, 2)
    assert stored(run)["certificate"] == json.loads(json.dumps(earned))

    shuffled = FRESH.with_columns(label=pl.Series(np.random.default_rng(0).permutation(FRESH["label"])))
    assert sr.certify(run, shuffled)["changed"]
    assert not stored(run)["certificate"]["certified"]


def test_it_runs_without_torch(run):
    FRESH.write_csv(table := run / "fresh.csv")
    program = "import sys, stillroom; stillroom.certify(*sys.argv[1:]); stillroom.label; print('torch' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", program, run, table], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("cascade", "whole", "default"),
    [
        ((True, 70), (True, 79), "auto"),
        ((True, 70), (True, 81), "full"),
        ((False, 90), (True, 30), "full"),
        ((False, 10), (False, 90), "auto"),
    ],
)
def test_the_whole_model_becomes_the_default_only_if_it_is_certified_for_far_more_rows(run, cascade, whole, default):
    certificate = Manifest.load(run / "model").policies["auto"].certificate
    certificates = {
        name: replace(certificate, certified=certified, rows=100, answered=answered)
        for name, (certified, answered) in {"auto": cascade, "full": whole}.items()
    }

    assert default_after("auto", certificates) == default
    assert default_after("full", certificates) == "full"


def test_where_only_the_whole_model_passes_it_ships_and_the_verdict_says_so(run):
    manifest = Manifest.load(run / "model")
    kept = KeptRows.load(run, manifest)
    outputs = kept.pool.outputs["auto"]
    outputs["probabilities"] = np.roll(outputs["probabilities"], 1, axis=1)
    kept.save(run, manifest)
    result = sr.certify(run, fill(run / "to_label.xlsx"), max_error=0.1)

    assert (result["certified"], stored(run)["default_policy"]) == (True, "full")
    assert "--budget auto is faster, but is uncertified" in result["verdict"][-1]
    assert "--budget full" in (run / "report.html").read_text()
