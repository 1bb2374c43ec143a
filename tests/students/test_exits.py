"""The cheap stages of an encoder: their graphs against their torch forms, and the choice of where rows leave."""

import numpy as np
import onnx
import pytest
import torch

from stillroom.data.task import OneLabel
from stillroom.inference.runtime import Runtime
from stillroom.students.exits.fitting import StageTargets, fit_static, static_share
from stillroom.students.exits.policy import EXIT_NOVELTY, TOLERATED_LOSS, choose_exits
from stillroom.students.export.exits import static_graph
from stillroom.students.heads import MatchedHead

WORDS = torch.randn(40, 16, generator=torch.Generator().manual_seed(0))


def rows_about_order(count, seed):
    """The label is whether token 1 comes just before token 2, or just after it. No bag of tokens shows that."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=count)
    around = [[random.integers(3, 40, random.integers(0, 9)).tolist() for _ in range(2)] for _ in labels]
    return [
        [*before, 1 + label, 2 - label, *after] for (before, after), label in zip(around, labels, strict=True)
    ], labels


@pytest.fixture(scope="module")
def static():
    tokens, labels = rows_about_order(600, seed=0)
    return fit_static(WORDS, tokens, StageTargets(np.eye(2)[labels], None, seed=0))


def test_the_static_graph_computes_what_its_module_does_in_padded_batches(static, tmp_path):
    tokens = [*rows_about_order(63, seed=1)[0], [5], [0, 0]]
    graph = static_graph(static, (0.02, -0.1))
    onnx.checker.check_model(graph, full_check=True)
    onnx.save(graph, tmp_path / "static.onnx")
    outputs = Runtime(tmp_path / "static.onnx", pad_id=7, static=True).run(tokens)

    logits = static(static.fixed_features(tokens), [static.slots(row) for row in tokens])
    head = MatchedHead(1).requires_grad_(False)
    head.by_doubt[:] = torch.tensor([0.02, -0.1])
    np.testing.assert_allclose(outputs["logits"], logits, atol=0.02)  # The tables are rounded to 16 bits.
    np.testing.assert_allclose(outputs["general"], list(map(static.surprise, tokens)), atol=1e-4)
    np.testing.assert_allclose(outputs["log_precision"], head(logits, torch.zeros(len(tokens), 1))[1], atol=0.02)


def test_the_static_stage_learns_from_pairs_of_tokens(static):
    tokens, labels = rows_about_order(200, seed=2)
    logits = static(static.fixed_features(tokens), [static.slots(row) for row in tokens])

    assert (OneLabel.decide(logits.numpy()) == labels).mean() > 0.95


def test_an_order_that_no_training_row_has_is_more_surprising():
    counting = [list(range(start, start + 6)) for start in range(30)] * 2
    static = fit_static(WORDS, counting, StageTargets(np.eye(2)[np.arange(60) % 2], None, seed=0, steps=1))

    assert static.surprise([3, 4, 5, 6]) < 0.5 < 3 < static.surprise([6, 5, 4, 3])


def test_an_exit_takes_in_the_static_logits_only_as_far_as_they_help():
    random = np.random.default_rng(0)
    targets = np.eye(3)[random.integers(3, size=2000)]
    own, other, noise = (strength * targets + random.normal(size=targets.shape) for strength in (2, 2, 0))

    assert static_share(own, other, targets) == 0.5
    assert static_share(own, 3 * noise, targets) == 0


def stage_outputs(rows, seed):
    """Each stage sees the whole model's evidence through some noise, and is calibrated.

    No cheap stage then knows anything that the whole model does not, which is the worst case for the choice of exits.
    """
    random = np.random.default_rng(seed)
    truth = random.integers(2, size=rows)
    seen = 1.5 * (2 * truth - 1) + random.normal(size=rows)
    outputs = {}
    variance = 1
    for name, noise in (("whole", 0), ("middle", 0.3), ("first", 0.6)):
        seen = seen + noise * random.normal(size=rows)
        variance += noise**2
        yes = 1 / (1 + np.exp(-3 * seen / variance))
        outputs[name] = {"probabilities": np.c_[1 - yes, yes], "novelty": random.random(rows)}
    return dict(reversed(outputs.items())), truth


@pytest.mark.parametrize(("rows", "most_work"), [(40, 0.6), (500, 0.3)])
def test_the_chosen_exits_lose_under_a_point_on_new_rows_and_save_much_of_the_work(rows, most_work):
    new, truth = stage_outputs(50_000, seed=99)
    losses, costs = [], []
    for seed in range(6):
        tuning = stage_outputs(rows, seed)[0]
        route = choose_exits(
            OneLabel, tuning, tuning["whole"]["probabilities"], {"first": 0.01, "middle": 0.5, "whole": 0.5}
        )
        followed = route.follow(
            OneLabel, len(truth), lambda name, which: {key: each[which] for key, each in new[name].items()}
        )
        losses.append(
            (
                OneLabel.loss(followed["probabilities"], truth) - OneLabel.loss(new["whole"]["probabilities"], truth)
            ).mean()
        )
        costs.append(np.array([0.01, 0.51, 1.01])[followed["stop"]].mean())
        assert (followed["stop"][new["first"]["novelty"] > EXIT_NOVELTY] > 0).all()

    assert np.mean(losses) < 2 * TOLERATED_LOSS
    assert np.mean(costs) < most_work
