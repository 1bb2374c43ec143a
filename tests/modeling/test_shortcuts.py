"""Passes that skip work give what the unchanged model gives."""

import pytest
import tiny
import torch

from stillroom.modeling import frozen
from stillroom.modeling.acceleration import accelerated
from stillroom.modeling.batches import model_inputs
from stillroom.modeling.frozen import ARCHITECTURES, FrozenStates
from stillroom.modeling.lora import without_adapters
from stillroom.students.networks import EncoderStudent

ROWS = [[2, 5, 3], [2, 9, 8, 7, 11, 3], [2, 20, 21, 3], [2, 30, 31, 32, 33, 34, 35, 36, 3]]


def batch(*rows):
    return model_inputs([ROWS[row] for row in rows], 0, torch.device("cpu"))


def outputs_and_gradients(student, inputs):
    student.zero_grad()
    outputs = student(*inputs)
    outputs.logits.square().sum().backward()
    return [*outputs[:4], *(weight.grad.clone() for weight in student.parameters() if weight.requires_grad)]


def adapted(kind):
    student = EncoderStudent(tiny.model(kind, num_hidden_layers=4), 3, rank=2, frozen_share=0.5).eval()
    states = FrozenStates(student.backbone.base_model, student.frozen_blocks)
    calls = []
    next(part for part in states.blocks[0].modules() if isinstance(part, torch.nn.Linear)).register_forward_hook(
        lambda *_: calls.append(1)
    )
    return student, states, calls


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_kept_states_give_the_outputs_and_gradients_of_the_whole_model(kind):
    student, states, calls = adapted(kind)
    with states.recorded(), torch.no_grad():
        student(*batch(0, 1))
        student(*batch(2))

    for rows, skipped in (((2, 0), True), ((1, 3), False), ((1, 2, 0), True)):
        expected = outputs_and_gradients(student, batch(*rows))
        calls.clear()
        with states.reused():
            found = outputs_and_gradients(student, batch(*rows))

        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
        assert bool(calls) != skipped


def test_rows_beyond_the_room_are_computed_again(monkeypatch):
    monkeypatch.setattr(frozen, "ROOM_BYTES", 4 * 32 * 4)
    student, states, calls = adapted("bert")
    with states.recorded():
        student(*batch(0, 1))

    with states.reused():
        for row in (0, 1):
            calls.clear()
            student(*batch(row))
            assert len(calls) == row


@pytest.mark.parametrize("length", [3, 9, 40])
def test_deberta_attends_alike_with_only_the_positions_that_a_text_can_use(length):
    relative = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
    model = tiny.model("deberta-v2", share_att_key=True, initializer_range=0.3, **relative).requires_grad_(False)
    tokens = torch.randint(4, 30, (2, length))
    expected = model(tokens).last_hidden_state

    with accelerated(model, torch.float32):
        torch.testing.assert_close(model(tokens).last_hidden_state, expected, atol=1e-4, rtol=1e-4)


def test_untrained_adapters_can_be_skipped_and_come_back():
    student, _, _ = adapted("bert")
    untrained = student(*batch(0, 1)).pooled
    with torch.no_grad():
        for weight in student.backbone.parameters():
            weight += weight.requires_grad * 0.1 * torch.randn_like(weight)
    trained = student(*batch(0, 1)).pooled

    with without_adapters(student):
        torch.testing.assert_close(student(*batch(0, 1)).pooled, untrained)
    torch.testing.assert_close(student(*batch(0, 1)).pooled, trained)
    assert not torch.allclose(trained, untrained, atol=1e-3)
