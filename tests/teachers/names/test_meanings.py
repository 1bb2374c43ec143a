"""What the labels' names are taken to mean."""

import pytest

from stillroom.core.labels import declared_labels
from stillroom.teachers.names.meanings import meanings_of, readable


def meanings(labels, question=None):
    return meanings_of(declared_labels(labels), question)


@pytest.mark.parametrize(
    ("labels", "residual"),
    [
        (["spam", "not spam"], [False, True]),
        (["Not_Spam", "SPAM"], [True, False]),
        (["non-toxic", "toxic"], [True, False]),
        (["hateful", "not hate"], [False, True]),
        (["complaint", "no complaint"], [False, True]),
        (["billing", "delivery", "Other"], [False, False, True]),
        (["negative", "neutral", "positive"], [False, True, False]),
        (["hate", "offensive", "not offensive"], [False, False, True]),
        (["No", "Yes"], [True, False]),
        (["Y", "N", "maybe"], [False, True, False]),
        (["yes", "no", "timer", "weather", "music"], [False] * 5),
        (["toxic", "nontoxic"], [False, True]),
        (["non-profit", "government"], [False, False]),
        (["no refund", "exchange"], [False, False]),
        (["not delivered", "no refund"], [False, False]),
        (["not delivered", "damaged", "late"], [False, False, False]),
        (["notice", "nonsense"], [False, False]),
        (["other", "unknown"], [False, False]),
    ],
)
def test_a_label_is_residual_only_if_it_is_what_the_others_leave(labels, residual):
    assert [meaning.residual for meaning in meanings(labels)] == residual


def test_no_model_is_asked_about_a_negation_but_neutral_keeps_its_name():
    assert [meaning.hypotheses for meaning in meanings(["spam", "not spam"])] == [("This example is spam.",), ()]
    assert meanings(["negative", "neutral", "positive"])[1].phrase == "neutral"


def test_yes_stands_for_the_question_which_is_asked_for(capsys):
    meanings(["no", "yes"])

    assert "--question" in capsys.readouterr().err
    assert meanings(["no", "yes"], "Is this a complaint?")[1].phrase == "Is this a complaint?"


def test_a_description_adds_to_the_name_even_of_a_residual_label():
    late, other = meanings({"late": {"description": "It came late."}, "other": {"description": "It is praise."}})

    assert (late.phrase, late.hypotheses[-1]) == ("late: It came late.", "It came late.")
    assert (other.phrase, other.hypotheses, other.residual) == ("It is praise.", ("It is praise.",), True)


@pytest.mark.parametrize(
    ("name", "words"), [("card_arrival", "card arrival"), ("CardArrival", "Card Arrival"), ("iPhone", "iPhone")]
)
def test_an_identifier_is_read_as_words(name, words):
    assert readable(name) == words
