import itertools
import re

import languages
import pytest
import torch

from stillroom import Constraint, StillroomError

PATTERN = r"\[(\d+,)*\d+\] end"


def texts_of(tokenizer, output, start):
    return tokenizer.batch_decode(output[:, start:], skip_special_tokens=True)


@pytest.mark.parametrize("budget", [2, 3, 4])
@pytest.mark.parametrize("pattern", ["(ab)+b", "a*bb", "(a|bb){2,3}"])
def test_a_token_is_allowed_exactly_when_a_match_can_follow_in_time(pattern, budget):
    spelled = {
        each: "".join(["$", "a", "b", "ab"][token] for token in each)
        for each in itertools.product(range(4), repeat=budget)
    }
    whole = [each for each, text in spelled.items() if re.fullmatch(rf"(?:{pattern})\$*", text)]
    guide = Constraint.from_regex(pattern).for_tokenizer(languages.four_tokens())
    for sequence in whole:
        processor = guide.logits_processor(budget)
        for done in range(budget):
            scores = processor(torch.tensor([[3, 0, *sequence[:done]]]), torch.zeros(1, 6))
            expected = {each[done] for each in whole if each[:done] == sequence[:done]}
            assert set(scores[0].isfinite().nonzero()[:, 0].tolist()) == expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "top_k": 3, "num_return_sequences": 3},
        {"num_beams": 4, "num_return_sequences": 2},
        {"num_beams": 3, "do_sample": True},
        {"min_new_tokens": 11, "no_repeat_ngram_size": 1},
        {"forced_eos_token_id": 0},
    ],
    ids=str,
)
def test_every_way_of_generating_matches(causal, options):
    model, tokenizer = causal
    processor = Constraint.from_regex(PATTERN).for_tokenizer(tokenizer).logits_processor(11)
    torch.manual_seed(0)
    for prompts in [[0, 0, 70], [71, 72, 73]], [[0, 0, 70], [71, 72, 73]], [[80] * 9]:  # One processor serves them all.
        ids = torch.tensor(prompts)
        output = model.generate(ids, attention_mask=ids > 0, max_new_tokens=11, logits_processor=[processor], **options)
        assert all(re.fullmatch(PATTERN, text) for text in texts_of(tokenizer, output, ids.shape[1]))


def test_it_follows_an_assistant_that_takes_tokens_back(causal):
    model, tokenizer = causal
    processor = Constraint.from_regex(PATTERN).for_tokenizer(tokenizer).logits_processor(12)
    ids = torch.tensor([tokenizer.encode("[1,2,3,4] end [1,")])
    plain, assisted = (
        model.generate(ids, max_new_tokens=12, logits_processor=[processor], **more)
        for more in ({}, {"prompt_lookup_num_tokens": 3})
    )
    assert assisted.tolist() == plain.tolist()


def test_forced_tells_a_cut_output_from_a_chosen_end():
    guide, liking = Constraint.from_regex("a+b?").for_tokenizer(languages.four_tokens()), torch.eye(4)

    def forced(guide, wishes):
        processor, tokens = guide.logits_processor(len(wishes)), []
        for wish in wishes:
            tokens.append(processor(torch.tensor([[0, *tokens]]), liking[[wish]]).argmax().item())
        return processor.forced(0, tokens)

    closing = Constraint.from_regex("a+bb").for_tokenizer(languages.four_tokens())
    assert [forced(guide, [1, 1, 0]), forced(guide, [1, 1, 2]), forced(closing, [1, 2, 2])] == [False] * 3
    assert [forced(guide, [1, 1, 1]), forced(closing, [1, 1, 1])] == [True] * 2


def test_rows_with_one_output_are_each_forced_or_not_by_their_own_wish():
    processor = Constraint.from_regex("a*b").for_tokenizer(languages.four_tokens()).logits_processor(1)
    processor(torch.zeros(2, 1, dtype=torch.long), torch.eye(4)[[1, 2]])
    assert [processor.forced(row, [2]) for row in range(2)] == [True, False]


def test_a_budget_too_small_is_refused_at_once(causal):
    with pytest.raises(StillroomError, match="the shortest takes 7"):
        Constraint.from_regex("x{7}").for_tokenizer(causal[1]).logits_processor(6)
