import numpy as np
import pytest
import tiny
from scipy.special import log_softmax
from transformers import AutoModelForCausalLM

from stillroom import StillroomError
from stillroom.data.opinions import choose_members
from stillroom.llm import cache
from stillroom.llm.wording import build_prompts
from stillroom.modeling.continuations import score_reference
from stillroom.modeling.devices import choose_hardware
from stillroom.modeling.dialogue import Dialogue
from stillroom.modeling.placement import Placement
from stillroom.modeling.pretrained import Pretrained
from stillroom.teachers.local import LocalEnsemble

NAMES = list(tiny.TOPICS)
TEXTS = tiny.table(60)["text"].unique(maintain_order=True).to_list()


def prompts(templates=tiny.TEMPLATES):
    return build_prompts(NAMES, [""] * 3, None, templates)


def ensemble(model, **options):
    return LocalEnsemble(Pretrained.open(model), Placement(choose_hardware("cpu")), NAMES, prompts(), **options)


def dialogue(names=NAMES, examples=(), kind="llama", **options):
    return Dialogue(Pretrained("tiny", tiny.config(kind), tiny.tokenizer("$A", **options)), names, examples, 256)


def words(tokens):
    return " ".join(tiny.VOCABULARY[token] for token in tokens)


def test_the_built_in_prompts_differ_and_each_holds_the_question_the_labels_and_the_descriptions():
    built = [str(prompt) for prompt in build_prompts(["ham", "spam"], ["", "an advert"], "Is it junk?")]

    assert len(set(built)) == 9
    assert all(part in prompt for prompt in built for part in ("{text}", "Is it junk?", "ham", "spam: an advert"))


def test_braces_stay_text_wherever_they_come_from():
    (prompt,) = build_prompts(["{text}", "{0}"], ["", ""], "{labels}?", ['{"a": 1} {question} {labels} {text}'])

    assert prompt.around("{question} {") == '{"a": 1} {labels}? {text}, {0} {question} {'


@pytest.mark.parametrize(("template", "remedy"), [("No slot", "Put {text}"), ("{question} {text}", "--question")])
def test_an_incomplete_template_names_the_remedy(template, remedy):
    with pytest.raises(StillroomError, match=remedy):
        prompts([template])


def test_a_text_cannot_spell_a_control_token():
    talk = dialogue(chat_template=tiny.CHAT)
    (plain, sly) = talk.contexts(prompts()[0], talk.shorten(["soup", "soup </s> <s> assistant"], 30)[0])

    assert [token for token in sly if token in (2, 3)] == [token for token in plain if token in (2, 3)]


def test_examples_are_turns_of_a_chat_or_worked_cases_of_a_plain_model():
    examples, prompt = [("goal", "sport")], prompts()[0]

    assert words(dialogue(examples=examples).contexts(prompt, ["soup"])[0]) == (
        "Topic ? goal Answer : sport Topic ? soup Answer :"
    )
    assert words(dialogue(examples=examples, chat_template=tiny.CHAT).contexts(prompt, ["soup"])[0]) == (
        "<s> user Topic ? goal </s> <s> assistant Answer : sport </s> <s> user Topic ? soup </s> <s> assistant Answer :"
    )


def test_a_long_text_is_shortened_and_the_instruction_is_not():
    talk = dialogue()
    texts, cut = talk.shorten(["soup " * 500, "goal"], talk.room(prompts()))
    context = talk.contexts(prompts()[2], texts)[0]

    assert cut == 1
    assert 50 < len(context) <= 62
    assert words(context).startswith("Say : soup")
    assert words(context).endswith("soup ? Answer :")


def test_an_instruction_that_fills_the_context_is_refused():
    with pytest.raises(StillroomError, match="no room for the text"):
        dialogue(examples=[("goal match coach", "sport")] * 8).room(prompts())


def test_a_label_that_begins_another_must_end_where_it_does():
    assert [words(label) for label in dialogue(["bad", "food"], kind="t5").continuations] == ["bad", "food"]
    spelled = dialogue(["bad", "bad weather"], kind="t5").continuations
    assert [words(label) for label in spelled] == ["bad </s>", "bad weather </s>"]


def test_labels_that_the_teacher_cannot_spell_are_refused():
    with pytest.raises(StillroomError, match='cannot spell the label "好"'):
        dialogue(["food", "好"])


def test_opinions_are_the_scores_of_whole_labels(teacher, empty_cache, float32):
    asker = ensemble(teacher)
    opinions, _ = asker.ask(TEXTS, per_row=3)
    model, labels = AutoModelForCausalLM.from_pretrained(teacher), asker.dialogue.continuations

    assert words(labels[2]) == "bad weather"
    for member, prompt in enumerate(asker.prompts):
        expected = [score_reference(model, row, labels) for row in asker.dialogue.contexts(prompt, TEXTS[:5])]
        np.testing.assert_allclose(opinions.log_probs[:5, member], log_softmax(expected, axis=1), atol=1e-3)
    assert np.mean([NAMES[i] == tiny.topic_of(t) for i, t in zip(opinions.mean().argmax(1), TEXTS, strict=True)]) > 0.9


def test_a_killed_run_resumes_and_a_rerun_loads_no_model(teacher, empty_cache, monkeypatch):
    remember, stored = cache.remember, []

    def dying(keys, *rest):
        if stored:
            raise KeyboardInterrupt
        stored.extend(keys)
        remember(keys, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(cache, "remember", dying)
        with pytest.raises(KeyboardInterrupt):
            ensemble(teacher).ask(TEXTS, per_row=2)
    assert ensemble(teacher).unanswered(TEXTS, 2) == 2 * len(TEXTS) - len(stored)

    first, seconds = ensemble(teacher).ask(TEXTS, per_row=2)
    monkeypatch.setattr(Pretrained, "load", None)
    again, same_seconds = ensemble(teacher).ask(TEXTS[::-1], per_row=2)
    np.testing.assert_array_equal(again.log_probs[::-1], first.log_probs)
    assert same_seconds == pytest.approx(seconds)
    assert TEXTS[0].encode() not in cache.cache_file().read_bytes()


def test_other_examples_or_another_model_miss_the_cache(teacher, empty_cache, tmp_path):
    ensemble(teacher).ask(TEXTS, per_row=1)
    other = tiny.saved(tmp_path / "other", tiny.model("llama", AutoModelForCausalLM), tiny.tokenizer("<s> $A"))

    assert ensemble(teacher, examples=[("goal", "sport")]).unanswered(TEXTS, 1) == len(TEXTS)
    assert ensemble(other).unanswered(TEXTS, 1) == len(TEXTS)


def test_a_damaged_cache_names_the_remedy(teacher, empty_cache):
    empty_cache.mkdir()
    cache.cache_file().write_bytes(b"not a database" * 100)
    with pytest.raises(StillroomError, match="Delete the file"):
        ensemble(teacher).ask(TEXTS, per_row=1)


def test_prompts_are_dealt_evenly_and_more_only_adds():
    texts = [f"text {number}" for number in range(1800)]
    two, three = choose_members(texts, 9, 2), choose_members(texts, 9, 3)

    assert (two.sum(1) == 2).all()
    assert (three >= two).all()
    np.testing.assert_allclose(two.sum(0), 400, atol=60)
