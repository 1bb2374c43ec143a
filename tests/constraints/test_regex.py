import itertools
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from languages import drawn, mutated

from stillroom import Constraint, StillroomError
from stillroom.constraints.automata.ranges import digit_spans

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

SHORT_TEXTS = ["".join(letters) for length in range(5) for letters in itertools.product("aB \né", repeat=length)]
ATOMS = ["a", "B", "b", " ", "é", "É", ".", r"\n", r"\w", r"\W", r"\s", r"\S", "[^a]", "[a-z]", r"[^\Wa]", ""]
ATOMS += ["^", "$", r"\A", r"\Z", r"\b", r"\B", "(?<=a)", r"(?<!\w)", r"(?<=\ba.)", "(?<!^a|$.)", "(?<=a(?=B))"]
WRAPPERS = ["(?:{})" + repeat for repeat in ("*", "+", "?", "*?", "{{2}}", "{{1,2}}?", "{{2,}}", "{{,2}}", "{{0}}")]
WRAPPERS += ["(?={})", "(?!{})", "({})", "(?i:{})", "(?s:{})", "(?m:{})", "(?u:{})", "(?iu:{})", "(?-i:{})", "(?a:{})"]

patterns = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.builds(str.format, st.sampled_from(WRAPPERS), inner)
        | st.lists(inner, min_size=2, max_size=4).map("".join)
        | st.builds("(?:{}|{})".format, inner, inner)
    ),
    max_leaves=10,
)


def matches(pattern, text):
    return re.fullmatch(pattern, text, re.ASCII) is not None


def assert_agrees(rule, holds, texts):
    assert [text for text in texts if rule.accepts(text) != holds(text)] == []


@pytest.mark.parametrize(
    ("pattern", "accepted", "refused"),
    [
        pytest.param("in|inn|inner", ["in", "inn", "inner"], ["inne"], id="a branch may begin another"),
        pytest.param(r"\(.+?\)", ["(x)", "(x) (y)"], ["(x"], id="a lazy repeat matches in full"),
        pytest.param(r"^v\d+$", ["v12"], ["v", "av1", "v1\n"], id="outer anchors"),
        pytest.param(r"\d+(,\d+)?", ["7", "7,5"], ["7,"], id="an optional tail"),
        pytest.param(r"[\u03b1-\u03c9]{3}", ["αβγ"], ["αβ", "abc"], id="escaped code points"),
        pytest.param("(🌵|ñ)+", ["ñ🌵"], ["n", ""], id="characters of several bytes"),
        pytest.param("(?!old)[a-z]*", ["", "ol", "olive"], ["old", "older"], id="a negative look-ahead"),
        pytest.param(r".*\bart\b.*", ["art", "the art fair"], ["party"], id="word boundaries"),
        pytest.param(r"\d\w", ["1a"], ["١a", "1é"], id="classes are ASCII"),
        pytest.param(r"(?u:\d\w)", ["١a", "1é"], ["a1"], id="Unicode classes on request"),
        pytest.param(r"(?=.*\d)(?=.*[A-Z])\w{8,40}", ["passWord1"], ["password1", "aB1"], id="several look-aheads"),
        pytest.param("(?x) a b  # a comment", ["ab"], ["a b"], id="verbose"),
        pytest.param("(?i)k(?u:k)", ["K\u212a"], ["\u212aK"], id="the Kelvin sign folds only under Unicode"),
    ],
)
def test_a_pattern_means_what_it_does_in_re(pattern, accepted, refused):
    assert [matches(pattern, text) for text in accepted + refused] == [True] * len(accepted) + [False] * len(refused)
    assert_agrees(Constraint.from_regex(pattern), accepted.__contains__, accepted + refused)


@settings(max_examples=300)
@given(patterns)
def test_random_patterns_agree_with_re(pattern):
    try:
        rule = Constraint.from_regex(pattern)
    except StillroomError as error:
        assert "No text satisfies" in str(error)  # noqa: PT017
        assert not any(matches(pattern, text) for text in SHORT_TEXTS)
    else:
        assert_agrees(rule, lambda text: matches(pattern, text), SHORT_TEXTS + drawn(rule, 10, length=6))


@given(patterns, patterns)
def test_the_operators_act_on_strings(first, second):
    first, second = f"(?:{first}|aa)(?<!BB)", f"{second}|aa"
    one, other = Constraint.from_regex(first), Constraint.from_regex(second)
    assert_agrees(one & other, lambda text: matches(first, text) and matches(second, text), SHORT_TEXTS)
    assert_agrees(one | other, lambda text: matches(first, text) or matches(second, text), SHORT_TEXTS)
    assert_agrees(~one, lambda text: not matches(first, text), SHORT_TEXTS)


@given(patterns)
def test_the_automaton_is_minimal(pattern):
    """By Moore's refinement on a dense table, whose last row is the dead state."""
    automaton = Constraint.from_regex(f"(?:{pattern}|a)B?")._automaton
    table = np.full((len(automaton) + 1, 256), -1)
    for source, low, high, target in automaton.edges:
        table[source, low : high + 1] = target
    blocks, before = np.r_[automaton.accepting, False].astype(int), 0
    while len(set(blocks)) > before:
        before, blocks = len(set(blocks)), np.unique(np.c_[blocks, blocks[table]], axis=0, return_inverse=True)[1]
    assert before == len(automaton) + 1


@given(st.integers(0, 999), st.integers(0, 999))
def test_digit_spans_cover_a_range_once(low, high):
    digits = (itertools.product(*(range(a, b + 1) for a, b in span)) for span in digit_spans(low, high, [10, 10]))
    assert sorted(100 * a + 10 * b + c for span in digits for a, b, c in span) == list(range(low, high + 1))


def test_only_valid_utf8_is_accepted():
    edges = [0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0, 0xC2, 0xE0, 0xED, 0xEF, 0xF0, 0xF4, 0xF5]
    texts = [bytes(run) for length in range(1, 5) for run in itertools.product(edges, repeat=length)][::3]
    for rule in Constraint.from_regex("(?s).*"), ~Constraint.from_regex("x"):
        assert_agrees(rule, lambda text: text.decode(errors="replace").encode() == text, texts)
        assert not rule.accepts("\ud800")


def test_required_words_are_whole_and_in_any_order():
    rule = Constraint.containing(["tea", "C++", "猫"])
    accepted = ["tea, C++ and 猫", "黒猫が\nC++17 tea"]
    assert_agrees(rule, accepted.__contains__, [*accepted, "steam C++ 猫", "teaé C++ 猫", "Tea C++ 猫", "tea 猫"])


def test_a_compiled_pattern_keeps_its_flags():
    assert Constraint.from_regex(re.compile("a.b", re.IGNORECASE | re.DOTALL)).accepts("A\nb")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a)\1", "back-reference"),
        ("(a)?(?(1)b|c)", "conditional group"),
        ("a++", "possessive"),
        ("(?>a)", "atomic"),
        ("(a", "missing \\), unterminated subpattern at position 0"),
        ("(?<=a+)b", "fixed-width"),
        (r"(?u)\w", r"\(\?u:…\)"),
        ("a{99999999999}", "too large"),
        ("a(?<!a)", "No text satisfies the pattern"),
        (r"\ud800", "No text satisfies"),
        ("(a|b)*a(a|b){40}", "200,000 states"),
        ("((a{1000}){1000}){1000}", "200,000 states"),
        ("(){1000000000}", "200,000 states"),
        pytest.param("(" * 150 + ")" * 150, "more than 100 deep", id="deep"),
        pytest.param("(" * 5000 + ")" * 5000, "more than 100 deep", id="too deep for the parser"),
        pytest.param("a" * 100_001, "Shorten it to 100,000", id="long"),
        (b"a", "Give a string"),
    ],
)
def test_a_pattern_that_cannot_be_used_is_explained(pattern, message):
    with pytest.raises(StillroomError, match=message):
        Constraint.from_regex(pattern)


def test_a_contradiction_names_both_sides():
    with pytest.raises(StillroomError, match="both the pattern a and the words b"):
        Constraint.from_regex("a") & Constraint.containing("b")


@pytest.mark.slow
def test_real_patterns_agree_with_re(data):
    compiled = 0
    for line in (data / "regexlib" / "regexes.jsonl").read_text(encoding="utf-8").strip().split("\n"):
        row = json.loads(line)
        try:
            rule = Constraint.from_regex(row["pattern"])
        except StillroomError:
            continue
        # Some of these patterns take `re` exponential time on a long text that just fails.
        texts = row["matches"] + row["non_matches"] + drawn(rule, 20, length=12)
        texts += mutated(texts)
        assert_agrees(rule, lambda text, pattern=row["pattern"]: matches(pattern, text), texts)
        compiled += 1
    assert compiled >= 280
