import numpy as np
import pytest
import tiny
import torch
from laplace import KronLaplace
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModelForCausalLM

from stillroom.core.batching import padded
from stillroom.modeling.acceleration import accelerated
from stillroom.modeling.devices import choose_hardware
from stillroom.modeling.placement import Placement
from stillroom.students.networks import CausalStudent, EncoderStudent, Logits
from stillroom.teachers import curvature
from stillroom.teachers.curvature import fit_posterior
from stillroom.teachers.linearised import CURVATURE_ROWS, LinearisedEnsemble, draw, linearised

RANDOM = np.random.default_rng(0)
TOKENS = [RANDOM.integers(4, 40, length).tolist() for length in RANDOM.integers(2, 9, 24)]


def batch(tokens):
    return tuple(map(torch.as_tensor, padded(tokens, 0)))


def adapted(kind, classes=3):
    if kind == "bert":
        student = EncoderStudent(tiny.model(kind, initializer_range=0.2), classes, rank=2, frozen_share=0.5)
    else:
        backbone = tiny.model(kind, AutoModelForCausalLM, initializer_range=0.2)
        student = CausalStudent(backbone, range(5, 5 + classes), text_starts=1, rank=2, frozen_share=0.5)
    for weight in student.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    return Logits(student).eval()


def jacobians(model, names, inputs):
    """`[rows, classes, weights]` for each name, by backpropagation."""
    logits = model(*inputs)
    weights = [model.get_parameter(name) for name in names]
    each = [torch.autograd.grad(logit, weights, retain_graph=True) for logit in logits.flatten()]
    return {
        name: torch.stack(parts).reshape(*logits.shape, -1).double() for name, *parts in zip(names, *each, strict=True)
    }


def dense_factors(model, name):
    """`G` and `A` by their definitions, from one unpadded row at a time."""
    seen, gradients, inputs = [], [], []
    hook = model.get_submodule(name.removesuffix(".weight")).register_forward_hook(lambda _, a, b: seen.append((a, b)))
    for row in TOKENS:
        log_probs = model(*batch([row])).log_softmax(1)[0]
        (given,), output = seen.pop()
        for log_prob in log_probs:
            (gradient,) = torch.autograd.grad(log_prob, output, retain_graph=True)
            gradients.append((log_prob / 2).exp().detach() * gradient.reshape(-1, gradient.shape[-1]))
        inputs.append(given.detach().reshape(-1, given.shape[-1])[gradients[-1].any(1)])
    hook.remove()
    gradients, inputs = torch.cat(gradients).double(), torch.cat(inputs).double()
    return gradients.T @ gradients, inputs.T @ inputs / len(inputs)


def exact_covariance(model, posterior, inputs):
    """Of the logits, from the root that `colour` applies."""
    total = 0
    for name, jacobian in jacobians(model, list(posterior), inputs).items():
        root = posterior[name].colour(jacobian.unflatten(2, model.get_parameter(name).shape)).flatten(2)
        total = total + root @ root.mT
    return total


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_the_predictive_variance_agrees_with_a_dense_computation(kind):
    model, new = adapted(kind), batch([[7, 9, 30, 12], [5, 21]])
    posterior = fit_posterior(model, [batch(TOKENS[:10]), batch(TOKENS[10:])], share=1.0, seed=0)
    assert set(posterior) == {n for n, w in model.named_parameters() if w.requires_grad and w.ndim == 2}

    dense = 0
    for name, jacobian in jacobians(model, list(posterior), new).items():
        hessian = torch.kron(*dense_factors(model, name))
        precision = hessian + posterior[name].prior * torch.eye(len(hessian))
        dense = dense + jacobian @ torch.linalg.solve(precision, jacobian.mT)
    shifts = linearised(model, draw(model, posterior, seed=0, count=4000), new)[1]

    torch.testing.assert_close(exact_covariance(model, posterior, new), dense, rtol=1e-3, atol=1e-4 * dense.max())
    np.testing.assert_allclose(shifts.var(1), dense.diagonal(dim1=1, dim2=2), rtol=0.08)


def plain_network(classes):
    """A low-rank pair and a head, on vectors. laplace-torch handles that too."""
    torch.manual_seed(0)
    shapes = [(12, 2), (2, 10), (10, classes)]
    first, second, head = (torch.nn.Linear(*shape, bias=False) for shape in shapes)
    return torch.nn.Sequential(first, second, torch.nn.Tanh(), head), 3 * torch.randn(CURVATURE_ROWS, 12)


def test_the_variance_and_the_prior_agree_with_laplace_torch():
    model, points = plain_network(3)
    posterior = fit_posterior(model, [(points,)], share=1.0, seed=0)
    priors = torch.tensor([block.prior for block in posterior.values()])
    oracle = KronLaplace(model, "classification", prior_precision=priors)
    oracle.fit(DataLoader(TensorDataset(points, model(points).argmax(1)), batch_size=100))

    expected = oracle.functional_variance(oracle.backend.jacobians(points[:5])[0])
    torch.testing.assert_close(
        exact_covariance(model, posterior, (points[:5],)).float(), expected, rtol=2e-3, atol=1e-5
    )
    log_priors = priors.log().requires_grad_()
    (slope,) = torch.autograd.grad(oracle.log_marginal_likelihood(log_priors.exp()), log_priors)
    assert slope.abs().max() < 0.01


def test_150_classes_with_one_backward_pass_and_thin_factors_come_close_to_the_exact_posterior(monkeypatch):
    model, points = plain_network(150)
    model[-1].weight.data *= 8

    def variance(**limits):
        for name, value in limits.items():
            monkeypatch.setattr(curvature, name, value)
        posterior = fit_posterior(model, [(points,)], share=1.0, seed=0)
        shifts = linearised(model, draw(model, posterior, seed=0, count=2000), (points[:8],))[1]
        probabilities = model(points[:8]).softmax(1).detach()[:, None]
        centred = shifts - (shifts * probabilities).sum(2, keepdim=True)
        return (centred.square() * probabilities).sum(2).mean(1)

    np.testing.assert_allclose(variance(), variance(FACTOR_RANK=150, EXACT_CLASSES=150), rtol=0.2)


def test_a_sample_of_the_rows_stands_for_them_all():
    model, points = plain_network(3)
    whole, half = fit_posterior(model, [(points,)] * 2, 1.0, 0), fit_posterior(model, [(points,)], 0.5, 0)

    torch.testing.assert_close(
        *(exact_covariance(model, one, (points[:3],)) for one in (whole, half)), atol=1e-5, rtol=1e-3
    )


@pytest.mark.parametrize("kind", ["bert", "llama", "gpt2"])
def test_the_accelerated_product_is_the_jacobian_times_the_step(kind):
    model, inputs = adapted(kind), batch(TOKENS[:3])
    steps = draw(model, fit_posterior(model, [batch(TOKENS)], 1.0, 0), seed=0, count=2)
    with accelerated(model, torch.float32):
        logits, shifts = linearised(model, steps, inputs)

    expected = sum(
        part.float() @ steps[name].flatten(1).T for name, part in jacobians(model, list(steps), inputs).items()
    )
    torch.testing.assert_close(logits, model(*inputs), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(shifts, expected.mT, atol=1e-3, rtol=1e-3)


def test_a_rows_opinions_ignore_its_batch_and_are_kept_for_a_resumed_run(tmp_path, monkeypatch):
    model, texts = adapted("bert"), [" ".join(map(str, row)) for row in TOKENS]

    def teacher(file):
        def tokenize(texts):
            return [list(map(int, text.split())) for text in texts]

        return LinearisedEnsemble(model, Placement(choose_hardware("cpu")), tokenize, 0, texts, 0, tmp_path / file)

    together, alone = teacher("a").ask(texts)[0], teacher("b").ask(texts[5:6])[0]
    monkeypatch.setattr("stillroom.teachers.linearised.fit_posterior", None)

    np.testing.assert_allclose(together.log_probs[5:6], alone.log_probs, atol=1e-3)
    np.testing.assert_array_equal(teacher("a").ask(texts)[0].log_probs, together.log_probs)
    assert (together.epistemic() > 0).all()


def test_draws_too_wide_for_the_held_out_labels_are_narrowed_and_keep_the_models_answers(tmp_path):
    model, texts = adapted("bert"), [" ".join(map(str, row)) for row in TOKENS]
    model.student.classes.weight.data *= 10
    truth = model(*batch(TOKENS)).argmax(1).numpy()
    tokens = dict(zip(texts, TOKENS, strict=True))
    arguments = model, Placement(choose_hardware("cpu")), lambda some: [tokens[text] for text in some], 0, texts[:4], 0
    teacher = LinearisedEnsemble(*arguments, tmp_path / "answers")

    wide = teacher.ask(texts)[0]
    teacher.narrow(texts, truth)
    narrow = teacher.ask(texts)[0]

    assert (wide.mean().argmax(1) == truth).mean() < (narrow.mean().argmax(1) == truth).mean() == 1
    assert 0 < narrow.epistemic().mean() < wide.epistemic().mean() / 3
