import pytest
import tiny
import torch

from stillroom import StillroomError
from stillroom.modeling.devices import choose_hardware
from stillroom.modeling.lora import add_adapters, merge_adapters
from stillroom.modeling.training import Schedule, train

SCHEDULE = Schedule(steps=40, learning_rate=0.1, check_every=5)


def fit(checkpoint, held_out=None, stop_at=None, scale=1.0):
    torch.manual_seed(0)
    model, inputs, steps = torch.nn.Linear(3, 1), torch.randn(40, 8, 3), []

    def loss_at(step):
        if step == stop_at:
            raise KeyboardInterrupt
        steps.append(model.weight.detach().clone())
        return scale * (model(inputs[step])[:, 0] - inputs[step].sum(1)).square().mean()

    history = train(
        model, loss_at, held_out or (lambda: (model.weight - 1).square().sum().item()), SCHEDULE, checkpoint
    )
    return model, history, steps


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(tmp_path):
    whole, expected, _ = fit(tmp_path / "whole.pt")
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "killed.pt", stop_at=23)
    resumed, history, steps = fit(tmp_path / "killed.pt")

    assert len(steps) == expected.step - 20
    assert history == expected
    assert torch.equal(resumed.weight, whole.weight)


def test_training_stops_early_and_keeps_the_best_weights(tmp_path):
    losses = iter([3.0, 1.0, 2.0, 2.0, 2.0, 0.0])
    model, history, steps = fit(tmp_path / "state.pt", held_out=lambda: next(losses))

    assert (history.step, history.best) == (25, (10, 1.0))
    assert torch.equal(model.weight, steps[10])


def test_a_loss_that_is_not_a_number_names_the_remedy(tmp_path):
    with pytest.raises(StillroomError, match="learning rate"):
        fit(tmp_path / "state.pt", scale=float("nan"))


def test_a_damaged_checkpoint_names_the_remedy(tmp_path):
    (tmp_path / "state.pt").write_bytes(b"half a file")
    with pytest.raises(StillroomError, match="Delete it"):
        fit(tmp_path / "state.pt")


def test_adapters_spare_the_frozen_blocks_and_merge_into_a_plain_model():
    model, ids = tiny.model("bert"), torch.tensor([[2, 5, 6, 3]])
    names, before = set(model.state_dict()), model(ids, output_hidden_states=True).hidden_states
    add_adapters(model, rank=4, frozen_blocks=1)
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    adapted = model.eval()(ids, output_hidden_states=True).hidden_states
    merge_adapters(model)

    assert torch.equal(adapted[1], before[1])
    assert not torch.allclose(adapted[2], before[2], atol=1e-2)
    assert set(model.state_dict()) == names
    torch.testing.assert_close(model(ids).last_hidden_state, adapted[2], atol=1e-5, rtol=1e-4)


def test_an_unknown_device_names_the_remedy():
    with pytest.raises(StillroomError, match="--device cpu"):
        choose_hardware("abacus")
