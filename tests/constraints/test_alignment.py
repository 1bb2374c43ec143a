import itertools
import re

import languages
import numpy as np
import pytest
import torch
import transformers
from tokenizers import decoders

from stillroom import Constraint, StillroomError
from stillroom.constraints.vocabulary import Vocabulary

KINDS = [languages.byte_level, languages.llama_like, languages.t5_like]


def follows(alignment, tokens):
    state = alignment.start
    for token in tokens:
        found = alignment.targets[(alignment.edge_class == alignment.token_class[token]) & (alignment.sources == state)]
        if not len(found):
            return False
        (state,) = found
    return bool(alignment.accepting[state])


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("pattern", ["(a|b|é)+( ab?)*", " +a.*", r"[^b]{0,3}"])
def test_a_sequence_is_accepted_exactly_when_its_decoding_matches(make, pattern):
    tokenizer = make()
    spellings = Vocabulary.of(tokenizer).spellings
    tokens = [token for token, word in enumerate(spellings) if word and set(word) <= set(" abé".encode())][:12]
    alignment = Constraint.from_regex(pattern).for_tokenizer(tokenizer)._alignment

    for sequence in (each for length in range(4) for each in itertools.product(tokens, repeat=length)):
        text = tokenizer.decode(list(sequence))
        matches = "\ufffd" not in text and re.fullmatch(pattern, text) is not None
        assert follows(alignment, sequence) == follows(alignment, [*sequence, 0, 0]) == matches, (sequence, text)
        assert not follows(alignment, [0, *sequence]) or not sequence


def test_classes_are_exactly_the_tokens_that_move_every_state_alike():
    tokenizer = languages.byte_level()
    rule = Constraint.from_json_schema(
        {"properties": {"name": {"type": "string", "maxLength": 4}, "age": {"minimum": 3}}}
    )
    alignment, table = rule.for_tokenizer(tokenizer)._alignment, np.full((len(rule._automaton) + 1, 256), -1)
    for source, low, high, target in rule._automaton.edges:
        table[source, low : high + 1] = target

    seen = {}
    for token, word in enumerate(Vocabulary.of(tokenizer).spellings[1:], 1):
        move = np.arange(len(table))
        for byte in word:
            move = table[move, byte]
        own = alignment.edge_class == alignment.token_class[token]
        found = np.full(len(table), -1)
        found[alignment.sources[own]] = alignment.targets[own]
        assert np.array_equal(found, move)
        assert seen.setdefault(move.tobytes(), alignment.token_class[token]) == alignment.token_class[token]


def test_added_tokens_spell_their_text_and_special_ones_nothing():
    tokenizer, rule = languages.byte_level(), Constraint.from_regex("new word|<secret>|語")
    before = rule.for_tokenizer(tokenizer)
    assert rule.for_tokenizer(tokenizer) is before

    tokenizer.add_tokens(["new word", "語"])
    tokenizer.add_tokens(["<secret>"], special_tokens=True)
    alignment = rule.for_tokenizer(tokenizer)._alignment
    found = [follows(alignment, [token]) for token in tokenizer.convert_tokens_to_ids(["new word", "語", "<secret>"])]
    assert found == [True, True, False]

    # A model from before they were added has no such outputs.
    logits = torch.zeros(1, 12, len(tokenizer) - 3)
    assert rule.for_tokenizer(tokenizer).log_prob(logits=logits).item() == pytest.approx(
        before.log_prob(logits=logits).item()
    )


def test_outputs_beyond_the_vocabulary_take_probability_and_spell_nothing():
    guide = Constraint.from_regex("a").for_tokenizer(languages.four_tokens())
    logits = torch.zeros(1, 1, 10)
    assert guide.log_prob(logits=logits).exp().item() == pytest.approx(0.1)
    assert guide.best(logits=logits + torch.arange(10)).tolist() == [[1]]


def test_any_of_several_end_tokens_fills_the_rest():
    guide = Constraint.from_regex("a").for_tokenizer(languages.four_tokens(), end_tokens=[0, 2])
    assert guide.log_prob(probs=torch.full((1, 3, 4), 0.25)).exp().item() == pytest.approx(0.25 * 0.5 * 0.5)


def test_a_tokenizer_that_will_not_do_is_explained():
    rule = Constraint.from_regex("c")
    with pytest.raises(StillroomError, match="no tokens that spell"):
        rule.for_tokenizer(languages.four_tokens())
    with pytest.raises(StillroomError, match=r"decoder \(WordPiece\)"):
        rule.for_tokenizer(languages.of_pieces(["c"], decoders.WordPiece()))
    with pytest.raises(StillroomError, match="AutoTokenizer"):
        rule.for_tokenizer("gpt2")
    with pytest.raises(StillroomError, match="end_tokens="):
        rule.for_tokenizer(languages.byte_level().backend_tokenizer)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google/flan-t5-base", "answerdotai/ModernBERT-base"])
def test_every_token_of_a_real_vocabulary_is_spelled_as_it_decodes(name):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    vocabulary, core = Vocabulary.of(tokenizer), tokenizer.backend_tokenizer
    tokens, letter = [token for token, word in enumerate(vocabulary.spellings) if word], core.token_to_id("x")
    assert len(tokens) > 30_000

    alone = [vocabulary.opening_spellings[token].decode(errors="replace") for token in tokens]
    following = ["x" + vocabulary.spellings[token].decode(errors="replace") for token in tokens]
    assert core.decode_batch([[token] for token in tokens]) == alone
    assert core.decode_batch([[letter, token] for token in tokens]) == following
