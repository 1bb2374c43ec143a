import numpy as np
import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from stillroom.modeling.acceleration import accelerate, accelerated
from stillroom.modeling.continuations import ContinuationScorer, score_reference, shared_length

CONTINUATIONS = [[7], [8, 9], [8, 10], [11, 12, 13, 14], [7, 3]]
WIDE = {"initializer_range": 0.2}  # So that a wrong position or a leak through padding shows.
MODELS = {
    "rotary": ("llama", WIDE),
    "learned positions": ("gpt2", WIDE),
    "sliding window": ("mistral", WIDE | {"sliding_window": 6}),
    "no position ids": ("bloom", WIDE),
    "convolutions": ("lfm2", WIDE | {"layer_types": ["conv", "full_attention"]}),
    "recurrent": ("mamba", WIDE),
    "delta rule": ("qwen3_5_text", WIDE | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16}),
    "t5": ("t5", {"feed_forward_proj": "gated-gelu"}),
    "bart": ("bart", {"init_std": 0.2}),
}


def language_model(name):
    kind, changes = MODELS[name]
    return tiny.model(kind, AutoModelForSeq2SeqLM if kind in ("t5", "bart") else AutoModelForCausalLM, **changes)


def contexts(prefix):
    random = np.random.default_rng(0)
    return [[*prefix, *random.integers(4, 40, length).tolist()] for length in (1, 9, 8, 10, 8, 3, 17, 9, 1)]


@pytest.mark.parametrize("prefix", [[], [2, 20, 21, 22, 23]])
@pytest.mark.parametrize("name", MODELS)
def test_batched_scores_equal_unbatched_ones(name, prefix):
    model, rows = language_model(name).requires_grad_(False), contexts(prefix)
    expected = np.stack([score_reference(model, row, CONTINUATIONS) for row in rows])

    accelerate(model, torch.float32)
    scores = np.full_like(expected, np.nan)
    for batch, values in ContinuationScorer(model, CONTINUATIONS, batch_tokens=48).batches(rows):
        scores[batch] = values
    np.testing.assert_allclose(scores, expected, atol=2e-4)


@pytest.mark.parametrize("name", ["rotary", "t5"])
def test_the_reference_is_the_models_own_loss(name):
    model, context, answer = language_model(name), [5, 6, 7], [11, 12, 13]
    if name == "t5":
        loss = model(input_ids=torch.tensor([context]), labels=torch.tensor([answer])).loss
    else:
        loss = model(input_ids=torch.tensor([context + answer]), labels=torch.tensor([[-100] * 3 + answer])).loss

    assert score_reference(model, context, [answer])[0] == pytest.approx(-3 * loss.item(), abs=1e-4)


def test_a_shared_prefix_is_computed_once():
    model, seen = language_model("rotary"), []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: seen.extend(inputs[0].flatten().tolist()))
    list(ContinuationScorer(model, [[7], [8]], batch_tokens=16).batches(contexts([41, 42, 43])))

    assert seen.count(42) == 1


def test_every_context_keeps_a_token_of_its_own():
    assert shared_length([[1, 2, 3], [1, 2, 4]]) == 2
    assert shared_length([[1, 2], [1, 2, 4]]) == 1
    assert shared_length([[1, 2, 3]]) == 2


def test_acceleration_changes_neither_outputs_nor_gradients_and_can_be_undone():
    model = tiny.model("bert", hidden_act="gelu_new").requires_grad_(False)
    inputs = torch.randn(3, 7, 32, requires_grad=True)

    def run():
        output = model(inputs_embeds=inputs).last_hidden_state
        return output, *torch.autograd.grad(output.sin().sum(), inputs)

    expected = run()
    with accelerated(model, torch.float32):
        torch.testing.assert_close(run(), expected, atol=1e-5, rtol=1e-4)
    assert not any("forward" in vars(module) for module in model.modules())
