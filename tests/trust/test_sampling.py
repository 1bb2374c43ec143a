import numpy as np
import pytest

from stillroom.trust.sampling import FEWEST_COMPARED, Features, clustered, easier, outputs_alike, texts_alike

WORDS = [f"w{number:03}" for number in range(300)]


def outputs(rows, random, confidence=0.0, novelty=0.0, shares=(0.5, 0.5), position=0.0):
    return Features(
        random.random(rows) + confidence,
        random.random(rows) + novelty,
        random.choice(2, rows, p=shares),
        random.random(rows) + position,
    )


def texts(rows, random, words=WORDS, length=8):
    return [" ".join(row) for row in random.choice(words, (rows, length))]


def test_random_samples_are_nearly_always_alike():
    random = np.random.default_rng(0)

    assert sum(outputs_alike(outputs(120, random), outputs(400, random)) for _ in range(100)) >= 98
    assert sum(easier(outputs(120, random, position=1), outputs(400, random)) for _ in range(100)) <= 6
    assert sum(texts_alike(texts(60, random), texts(100, random)) for _ in range(100)) >= 98


@pytest.mark.parametrize("change", [{"confidence": 0.35}, {"novelty": 0.35}, {"shares": (0.85, 0.15)}])
def test_a_difference_in_any_one_output_is_found(change):
    random = np.random.default_rng(0)

    assert not outputs_alike(outputs(120, random, **change), outputs(400, random))
    assert not outputs_alike(outputs(400, random), outputs(120, random, **change))


@pytest.mark.parametrize("change", [{"words": WORDS[:200]}, {"length": 9}])
def test_a_difference_in_words_or_in_length_is_found(change):
    random = np.random.default_rng(0)

    assert not texts_alike(texts(400, random, **change), texts(300, random))
    assert not texts_alike(texts(300, random), texts(400, random, **change))


@pytest.mark.parametrize(
    ("shift", "position", "alike"), [(0.08, 0, True), (0.08, 1, False), (-0.08, 1, True), (0.12, 0, False)]
)
def test_a_slightly_easier_sample_is_refused_sooner_at_the_top_of_the_table(shift, position, alike):
    def evenly(rows, shift, position):
        spread = np.linspace(0, 1, rows)
        return Features(spread + shift, spread, np.arange(rows) % 2, spread - position)

    sample, others = evenly(135, shift, position), evenly(400, 0, 0)

    assert easier(sample, others) != alike
    assert clustered(sample, others) == bool(position)


def test_a_label_that_only_one_side_is_given_is_found_among_many():
    spread = np.linspace(0, 1, 200)
    common = np.arange(200) % 20
    with_another = Features(spread, spread, np.where(np.arange(200) < 60, 20, common), spread)

    assert not outputs_alike(with_another, with_another._replace(decisions=common))


def test_a_mark_that_only_some_rows_have_is_found():
    random = np.random.default_rng(0)
    plain, marked = ([f"{text} {mark}" for text in texts(100, random)] for mark in ".?")

    assert not texts_alike(plain, marked)


def test_texts_with_the_same_words_are_alike():
    assert texts_alike(["a b"] * 40, ["b a"] * 40)


@pytest.mark.parametrize(("rows", "alike"), [(FEWEST_COMPARED - 1, True), (FEWEST_COMPARED, False)])
def test_too_few_rows_on_either_side_show_no_difference(rows, alike):
    random = np.random.default_rng(0)
    few, many = outputs(rows, random, confidence=2), outputs(400, random)
    short, long = texts(rows, random), texts(400, random, length=30)

    assert [outputs_alike(few, many), outputs_alike(many, few)] == [alike, alike]
    assert easier(few, many) != alike
    assert clustered(few._replace(positions=few.positions + 1), many) != alike
    assert [texts_alike(short, long), texts_alike(long, short)] == [alike, alike]
