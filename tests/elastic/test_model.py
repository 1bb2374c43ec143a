import json

import pytest
import torch
from torch.nn.functional import cross_entropy, pad

import stillroom as sr

KINDS = {
    "classifier": {"vocabulary": 11, "classes": 3, "ngrams": 3, "positions": True},
    "language": {"vocabulary": 11, "gate": "softmax"},
    "signal": {"features": 2, "classes": 3},
    "strided": {"vocabulary": 11, "classes": 3, "ngrams": 3, "stride": 4, "buckets": 13},
    "strided, with positions": {"vocabulary": 11, "classes": 3, "stride": 3, "positions": True},
    "strided signal": {"features": 2, "classes": 3, "stride": 2},
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def built(kind, steps=37):
    torch.manual_seed(0)
    model = sr.ElasticSSM(sr.ElasticConfig(length=70, width=8, **KINDS[kind]))
    for weight in model.embedding.parameters():
        torch.nn.init.normal_(weight)
    return model, torch.randn(3, steps, 2) if "signal" in kind else torch.randint(11, (3, steps))


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@each_kind
@pytest.mark.parametrize(("before", "after"), [(0, 20), (19, 0), (5, 7)])
def test_a_row_gives_the_same_result_whatever_its_padding_or_batch(kind, before, after):
    model, inputs = built(kind)
    padded = pad(inputs, (0, 0) * (inputs.ndim - 2) + (before, after), value=7)
    logits = model(padded, pad(torch.ones(3, 37), (before, after)), budget=6)
    close(logits[:1, before : before + 37] if kind == "language" else logits[:1], model(inputs[:1], budget=6))


@each_kind
@pytest.mark.parametrize("start", [1, 16, 21])
def test_streaming_continues_from_a_parallel_pass(kind, start):
    model, inputs = built(kind)
    logits, state = model.step(inputs[:, :start], budget=4)
    for step in range(start, 37):
        logits, state = model.step(inputs[:, step], state)
    whole = model(inputs, budget=4)
    close(logits, whole[:, -1] if kind == "language" else whole)


@each_kind
def test_a_truncated_model_is_smaller_and_survives_saving(kind, tmp_path):
    model, inputs = built(kind)
    model.truncated(4).save_pretrained(tmp_path)
    small = sr.ElasticSSM.from_pretrained(tmp_path)

    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1  # Others may read the weights too.
    assert torch.equal(small(inputs), model(inputs, budget=4))
    dropped = sum(w.numel() for w in model.parameters()) - sum(w.numel() for w in small.parameters())
    assert dropped == 2 * 28 * (8 * 8 + 4 + 1)
    with pytest.raises(sr.StillroomError, match="no budget 8"):
        small(inputs, budget=8)


def test_saved_filters_are_used_and_not_computed_again(tmp_path):
    model, inputs = built("signal")
    model.filters.set_extra_state(model.filters.get_extra_state() * torch.tensor([1] + [-1] * 80))
    model.save_pretrained(tmp_path)
    assert torch.equal(sr.ElasticSSM.from_pretrained(tmp_path)(inputs), model(inputs))
    assert not torch.allclose(built("signal")[0](inputs), model(inputs), atol=1e-3)


def test_each_objective_is_its_formula():
    (model, inputs), targets = built("classifier"), torch.tensor([0, 2, 1])
    small, full = model(inputs, budget=3), model(inputs)
    taught = (full.detach() / 2).softmax(1)
    divergence = (taught * (taught.log() - (small / 2).log_softmax(1))).sum(1).mean()
    own, anchor = cross_entropy(small, targets), cross_entropy(full, targets)

    expected = {"fixed": own, "dropout": own, "anchored": own + anchor, "distilled": own + anchor + 2 * divergence}
    for objective, loss in expected.items():
        found = model.loss(inputs, targets, objective=objective, budget=3)
        close(found, loss)
        close(*(torch.autograd.grad(one, model.head.weight, retain_graph=True) for one in (found, loss)))
    close(model.loss(inputs, targets, objective="fixed"), anchor)


def test_a_next_token_model_learns_at_every_budget_what_only_the_past_can_tell():
    """At a constant rate and with no clipping the loss spikes, and the result depends on where training stops."""
    model, steps = built("language")[0], 200
    optimizer = torch.optim.Adam(model.parameters(), 0.02, fused=True)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    inputs = torch.tensor([1, 1, 2, 2] * 9).unfold(0, 32, 1)[:4]
    for _ in range(steps):
        optimizer.zero_grad()
        model.loss(inputs).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        decay.step()
    for budget in (2, 32):
        assert torch.equal(model(inputs, budget=budget)[:, 2:-1].argmax(2), inputs[:, 3:])


@each_kind
def test_it_trains_under_autocast(kind):
    model, inputs = built(kind)
    targets = None if kind == "language" else torch.tensor([0, 1, 2])
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.loss(inputs, targets, budget=4)
    loss.backward()
    assert loss.item() == pytest.approx(model.loss(inputs, targets, budget=4).item(), rel=0.05)
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, x: model(x, budget=33), "from 1 to 32"),
        (lambda model, x: model(x, budget="auto"), "no budget 'auto'"),
        (lambda model, x: model(x.repeat(1, 2)), "at most 70 steps"),
        (lambda model, x: model(x.float()), "token ids"),
        (lambda model, x: model(x + 11), "below 11"),
        (lambda model, x: model(x, torch.ones(3, 5)), "The mask"),
        (lambda model, x: model.loss(x), "Give targets"),
        (lambda model, x: model.step(x, model.step(x)[1]), "without positions"),
        (lambda model, x: sr.ElasticConfig(vocabulary=4, stride=2), "no stride"),
        (lambda model, x: model.step(x[:1, :2], model.step(x)[1]), "Give a step of each"),
        (lambda model, x: model(x.numpy()), "torch.as_tensor"),
        (lambda model, x: sr.ElasticConfig(classes=2), "either vocabulary"),
        (lambda model, x: sr.ElasticConfig.preset("huge", vocabulary=4), "tiny, small"),
    ],
)
def test_a_wrong_call_names_the_right_one(call, message):
    with pytest.raises(sr.StillroomError, match=message):
        call(*built("classifier"))


def test_a_damaged_or_later_folder_is_named(tmp_path):
    built("signal")[0].save_pretrained(tmp_path)
    (tmp_path / "elastic.safetensors").write_bytes(b"half")
    with pytest.raises(sr.StillroomError, match="holds no whole"):
        sr.ElasticSSM.from_pretrained(tmp_path)
    (tmp_path / "elastic.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(sr.StillroomError, match="Upgrade"):
        sr.ElasticSSM.from_pretrained(tmp_path)


def test_a_long_stream_in_16_bits_keeps_its_mean_and_no_history():
    torch.manual_seed(0)
    model = sr.ElasticSSM(sr.ElasticConfig(length=1200, features=2, classes=2, width=8, channels=2))
    inputs = torch.randn(1, 1200, 2, dtype=torch.float64) + 1
    expected = model(inputs)
    logits, state = model.bfloat16().step(inputs[:, 600:], model.step(inputs[:, :600])[1])

    torch.testing.assert_close(logits.float(), expected, atol=0.1, rtol=0)
    torch.testing.assert_close(model(inputs, torch.ones(1, 1200)).float(), expected, atol=0.1, rtol=0)
    assert not any(part.requires_grad for part in (state.total, *state.windows))


def by_convolution(model, inputs, budgets):
    """The logits after the last step, where each patch is read at its own budget."""
    states = model.embedding(inputs, None)
    for block in model.blocks:
        normed = block.layer_norm(states)
        outputs = {budget: block.layer.reference(normed, model.filters, budget) for budget in set(budgets)}
        states = states + torch.stack([outputs[budget][:, step] for step, budget in enumerate(budgets)], dim=1)
        states = states + block.narrow(torch.nn.functional.gelu(block.widen(block.feed_norm(states))))
    features = states[:, -model.filters.span :].mean(1) if model.config.classes else states[:, -1]
    return model.head(model.norm(features))


@pytest.mark.parametrize("kind", ["language", "signal", "strided", "strided signal"])
def test_a_stream_goes_on_past_the_length_and_changes_its_budget(kind):
    model, inputs = built(kind, 601)
    stride = model.config.stride
    state = model.step(inputs[:, :100], budget=4)[1]
    state = model.step(inputs[:, 100:404], state, budget=32)[1]
    state = model.step(inputs[:, 404:599], state, budget=2)[1]
    state = model.step(inputs[:, 599], state)[1]
    logits, state = model.step(inputs[:, 600], state)

    budgets = ([4] * 100 + [32] * 304 + [2] * 197)[::stride]
    close(logits, by_convolution(model, inputs, budgets))
    assert (state.steps, state.budget) == (601, 2)


def test_a_state_can_be_continued_twice():
    model, inputs = built("strided", 200)
    state = model.step(inputs[:, :99])[1]
    first = model.step(inputs[:, 99:], state)[0]
    model.step(inputs[:, :70], state, budget=2)
    assert torch.equal(model.step(inputs[:, 99:], state)[0], first)


def test_a_patch_is_the_sum_of_its_steps():
    model, inputs = built("strided")
    whole = model.embedding(inputs, None)
    model.embedding.stride = 1
    close(whole, pad(model.embedding(inputs, None), (0, 0, 0, 3)).unflatten(1, (-1, 4)).sum(2))
