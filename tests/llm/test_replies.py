import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillroom.llm.replies import LabelReader, Reply, Step

NAMES = ["card", "card_arrival", "card lost", "Spam", "not spam", "answered"]


def read(names, text, *steps):
    """Each step is its chosen token, and the probability of every listed one."""

    def raw(token):
        return token.encode(errors="surrogateescape")

    made = [Step(raw(token), np.log(top[token]), [(raw(t), np.log(p)) for t, p in top.items()]) for token, top in steps]
    reader, reply = LabelReader(names), Reply(text, made)
    return np.exp(reader.log_probs(reply, reader.named(reply)))


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("card", "card"),
        (" Card arrival.", "card_arrival"),
        ("**card lost**", "card lost"),
        ('Label: "spam"', "Spam"),
        ("Not spam\n\nBecause it is polite.", "not spam"),
        ("spam, since it sells pills", "Spam"),
        ("<think>card? no</think>\n\nanswered", "answered"),
        ("Card, cardboard or not.", "card"),
        ('This message can be filed under "Card lost".', "card lost"),
        ("I think that it is not spam.", "not spam"),
        ("It is about card arrival. There is no doubt.", "card_arrival"),
        ('{"label": "SPAM", "reason": "card"}', "Spam"),
        ('```json\n{"kind": ["answered"], "confidence": 0.9}\n```', "answered"),
        ('{"first": "card", "second": "spam"}', None),
        ('This is "spam" and "card".', None),
        ("I wouldn't call it spam.", None),
        ("", None),
        ('"spam" or "not spam"', None),
        ("**Spam** is wrong here; it is card.", None),
        ("Spam: 10%\nNot spam: 90%", None),
        ("cardigan", None),
        ("card's fine", None),
        ("spam or not spam", None),
        ("spam, not spam, card", None),
        ("It is hardly spam.", None),
        ("spam is not what this is", None),
    ],
)
def test_a_reply_names_a_label_only_if_it_leaves_no_doubt(text, label):
    found = LabelReader(NAMES).named(Reply(text))

    assert (None if found is None else NAMES[found]) == label


def test_a_reply_cut_off_inside_a_label_names_none():
    assert LabelReader(NAMES).named(Reply("card", cut_off=True)) is None
    assert LabelReader(NAMES).named(Reply("card. It seems th", cut_off=True)) == 0


def test_labels_that_share_a_first_token_are_told_apart_by_the_next():
    found = read(
        ["card", "card arrival", "card lost", "spam"],
        "card lost",
        ("card", {"card": 0.7, "sp": 0.2, " Spam": 0.1}),
        (" lost", {" lost": 0.6, " arr": 0.3, "<|im_end|>": 0.06, ".": 0.04}),
    )

    np.testing.assert_allclose(found, [0.07, 0.21, 0.42, 0.3])


def test_thinking_and_decoration_before_the_label_are_skipped():
    lead = [(token, {token: 0.5, "ham": 0.5}) for token in ["<think>", "spam", "?", "</think>", "Ans", "wer", ":"]]
    found = read(["spam", "ham", "answered"], "Answer: spam", *lead, (" spam", {" spam": 0.9, " ham": 0.1}))

    np.testing.assert_allclose(found, [0.9, 0.1, 0], atol=1e-6)


@given(st.integers(0, 1000), st.sampled_from([25, 150, 1000]))
def test_of_many_labels_the_unlisted_get_a_share_above_zero_and_below_every_listed_one(seed, classes):
    names = [f"label{index:04}" for index in range(classes)]
    true = np.sort(np.random.default_rng(seed).dirichlet(np.full(classes, 5 / classes)) + 1e-9)[::-1]
    found = read(names, names[0], (names[0], dict(zip(names[:20], true, strict=False))))

    np.testing.assert_allclose(found[:20] / found[0], true[:20] / true[0])
    assert 0 < found[20:].min() <= found[20:].max() < found[19]
    assert found[20:].sum() <= true[20:].sum() + 1e-6


def test_a_token_that_is_part_of_a_character_counts_for_its_label():
    part = "負".encode()[:2].decode(errors="surrogateescape")

    np.testing.assert_allclose(read(["正面", "負面"], "正面", ("正", {"正": 0.55, part: 0.45})), [0.55, 0.45])


def test_a_label_inside_the_end_token_is_not_mistaken_for_the_answer():
    steps = ("return", {"return": 0.55, "keep": 0.45}), ("<|return|>", {"<|return|>": 1.0})

    np.testing.assert_allclose(read(["return", "keep"], "return", *steps), [0.55, 0.45])


def test_a_longer_label_is_not_ruled_out_by_an_ending_that_the_server_does_not_show():
    np.testing.assert_allclose(read(["refund", "refund status"], "refund", ("refund", {"refund": 1.0})), [0.95, 0.05])
