import pytest

from stillroom.core.errors import StillroomError
from stillroom.core.labels import MAX_LABELS, Label, declared_labels, resolve_labels


def test_labels_from_a_table_are_sorted_in_their_commonest_spelling():
    assert resolve_labels(None, ["spam", " Spam", "Spam ", None, "NA", "ｓｐａｍ"], "t").values == ["NA", "Spam"]
    assert resolve_labels(None, ["10", "2", "-1", "2.0"], "t").values == ["-1", "2", "10"]
    assert resolve_labels(None, ["007", "7"], "t").values == ["007", "7"]


def test_labels_that_differ_in_punctuation_stay_apart_with_a_warning(capsys):
    assert len(resolve_labels(None, ["billing", "billing.", "A", "A-"], "t")) == 4
    assert 'punctuation: "billing" and "billing.". ' in capsys.readouterr().err


def test_declared_labels_keep_their_order_and_take_the_tables_spelling():
    labels = resolve_labels(declared_labels(["spam", "ham", "other"]), ["HAM", "Spam"], "t")
    assert (labels.values, labels.names) == (["Spam", "HAM", "other"], ["spam", "ham", "other"])


def test_cells_match_a_value_or_a_name():
    assert declared_labels({0: "bad", 1: "good"}).encode(["1", " BAD", None, "", "1.0"], "t") == [1, 0, -1, -1, 1]


@pytest.mark.parametrize(
    ("declared", "cells", "cause"),
    [
        (None, [None, " "], "no labels"),
        (None, ["a", "A"], "only one label"),
        (None, [str(i) for i in range(MAX_LABELS + 1)], "wrong column"),
        (["a", "b"], ["a", None, "c"], r'"c" in data row 3.*--labels'),
    ],
)
def test_unusable_labels_are_refused(declared, cells, cause):
    with pytest.raises(StillroomError, match=cause):
        resolve_labels(declared_labels(declared), cells, "t")


@pytest.mark.parametrize("prefix", ["", "labels."])
def test_a_file_gives_names_and_descriptions(tmp_path, prefix):
    path = tmp_path / "labels.toml"
    path.write_text(f'{prefix}0 = "bad"\n[{prefix}1]\nname = "good"\ndescription = "Pleased."', encoding="utf-8-sig")
    for given in (path, str(path), [str(path)]):
        assert declared_labels(given).labels == (Label("0", "bad"), Label("1", "good", "Pleased."))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["a,b"], "spaces between"),
        (["a", "A "], "twice"),
        (["a", " "], "empty label"),
        ({"0": "same", "1": "Same"}, "twice"),
        ({"0": {"title": "a"}, "1": "b"}, 'unknown key "title"'),
        ({"bad": 0, "good": 1}, "not text"),
        (["missing.toml"], "Cannot read"),
        ([str(i) for i in range(MAX_LABELS + 1)], "limit"),
    ],
)
def test_a_bad_declaration_is_refused(given, cause):
    with pytest.raises(StillroomError, match=cause):
        declared_labels(given)


def test_bare_numbers_ask_for_a_file_in_a_form_that_works(tmp_path):
    with pytest.raises(StillroomError, match=r"--labels labels\.toml") as refusal:
        declared_labels(["0", "1"]).require_words()
    (path := tmp_path / "labels.toml").write_text(str(refusal.value).partition("\n")[2])
    declared_labels(path).require_words()
