import numpy as np

from stillroom.data.task import OneLabel
from stillroom.inference.assessment import per_class, weak_spots
from stillroom.inference.weakness import weakest_label

LABELS = ["a", "b", "c", "other"]
TRUTH = np.repeat([0, 1, 2, 3], [100, 100, 100, 6])
TEXTS = [f"row {row}" for row in range(len(TRUTH))]
ALL = np.ones(len(TRUTH), bool)


def scored(changes):
    predictions = TRUTH.copy()
    predictions[list(changes)] = list(changes.values())
    return OneLabel.scored(np.eye(4)[predictions], TRUTH)


def test_a_label_that_is_wrongly_given_is_named_with_its_mistakes():
    rows = scored(dict.fromkeys([0, 1, 100, 101, 200, 201], 3))
    weakness = weakest_label(rows, ALL, TEXTS, LABELS)

    assert weakness.label == "other"
    assert "6 of the 12 rows that got it had another" in weakness.sentence
    assert weakness.mistakes[0] == ("row 0", "a", "other", True)
    assert weak_spots(per_class(rows, ALL, LABELS), 0.05) == [
        '"other" (6 of the 12 rows that get it have another label)'
    ]


def test_rows_set_aside_count_only_where_no_answer_is_wrong():
    answered = np.arange(len(TRUTH)) >= 20
    set_aside = dict.fromkeys(range(20), 1)

    assert weakest_label(scored(set_aside), answered, TEXTS, LABELS).label == "a"
    assert weakest_label(scored(set_aside | {300: 2, 301: 2}), answered, TEXTS, LABELS).label == "other"
    assert weakest_label(scored({}), answered, TEXTS, LABELS) is None
