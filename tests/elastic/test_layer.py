import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from stillroom.elastic.config import BUDGETS
from stillroom.elastic.filters import Filters
from stillroom.elastic.layer import SpectralLayer
from stillroom.elastic.memory import Memory
from stillroom.elastic.spectrum import eigenpairs

WIDTH, FILTERS = 6, Filters(300, 32)


def layer_and_inputs(steps, gate="sigmoid"):
    torch.manual_seed(steps)
    return SpectralLayer(WIDTH, 32, gate), (torch.randn(2, steps, WIDTH) + 0.5).requires_grad_()


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * max(1, expected.abs().max().item()))


def streamed(layer, inputs, filters, budget, start):
    outputs = [layer(inputs[:, :start], filters, budget)]
    memory = Memory.of(inputs[:, :start], filters.span)
    while start < inputs.shape[1]:
        steps = inputs[:, start : start + min(memory.room, 1 + start % 5)]
        output, memory = layer.stream(steps, filters, budget, memory)
        outputs.append(output)
        start += steps.shape[1]
        assert memory.past.shape[1] == filters.span
        assert memory.chunk.shape[1] <= 16
    return torch.cat(outputs, 1)


@pytest.mark.parametrize("length", [34, pytest.param(64, marks=pytest.mark.slow)])
def test_all_32_filters_agree_with_an_arbitrary_precision_solution(length):
    with mpmath.workdps(70):
        matrix = mpmath.matrix(
            [[mpmath.mpf(2) / ((i + j) ** 3 - (i + j)) for j in range(1, length + 1)] for i in range(1, length + 1)]
        )
        exact_values, exact = (np.array(part.tolist(), dtype=float) for part in mpmath.eigsy(matrix))
    values, filters = eigenpairs(length)

    exact = exact.T[::-1][:32]
    np.testing.assert_allclose(values, exact_values.ravel()[::-1][:32], rtol=1e-9)
    np.testing.assert_allclose(filters, exact * np.sign((exact * filters).sum(1, keepdims=True)), atol=1e-9)


@pytest.mark.parametrize("gate", ["sigmoid", "softmax"])
def test_the_reference_is_the_published_formula(gate):
    layer, inputs = layer_and_inputs(20, gate)
    with torch.no_grad():
        scores = (torch.nn.functional.gelu(layer.gate_in(inputs)) @ layer.gate_weight.T + layer.gate_bias)[..., :3]
        shares = (scores * 3**0.5 / scores.norm(dim=2, keepdim=True)).softmax(2).numpy() * FILTERS.values[:3] ** 0.25
        gates = shares if gate == "softmax" else scores.sigmoid().numpy() / 3**0.5
        terms = [
            gates[..., [k]] * (lfilter(FILTERS.taps[k], 1, inputs.numpy(), axis=1) @ layer.matrices[k].numpy())
            for k in range(3)
        ]
        close(layer.reference(inputs, FILTERS, 3), layer.direct(inputs) + torch.tensor(sum(terms)).float())


@pytest.mark.parametrize("gate", ["sigmoid", "softmax"])
@pytest.mark.parametrize("budget", [1, *BUDGETS])
@pytest.mark.parametrize("steps", [1, 15, 16, 17, 63, 299])
def test_the_three_forms_agree_and_so_do_their_gradients(steps, budget, gate):
    layer, inputs = layer_and_inputs(steps, gate)
    leaves, direction = [inputs, *layer.parameters()], torch.randn_like(inputs)
    expected = layer.reference(inputs, FILTERS, budget)
    gradients = torch.autograd.grad(expected, leaves, direction)

    for found in layer(inputs, FILTERS, budget), streamed(layer, inputs, FILTERS, budget, max(1, steps - 40)):
        close(found, expected)
        for one, other in zip(torch.autograd.grad(found, leaves, direction), gradients, strict=True):
            close(one, other)


@pytest.mark.parametrize("budget", [2, 8, 32])
@pytest.mark.parametrize("steps", [1200, pytest.param(16_384, marks=pytest.mark.slow)])
def test_the_state_stays_accurate_over_a_long_sequence(steps, budget):
    filters, (layer, inputs) = Filters(steps, 32), layer_and_inputs(steps)
    with torch.no_grad():
        close(streamed(layer, inputs, filters, budget, steps - 84), layer.reference(inputs, filters, budget))


@given(st.integers(2, 300), st.sampled_from(BUDGETS), st.data())
def test_no_step_depends_on_a_later_one(steps, budget, data):
    (layer, inputs), cut = layer_and_inputs(steps), data.draw(st.integers(1, steps - 1))
    changed = torch.cat([inputs[:, :cut], 100 - inputs[:, cut:]], 1)
    assert torch.equal(layer(changed, FILTERS, budget)[:, :cut], layer(inputs, FILTERS, budget)[:, :cut])


@pytest.mark.parametrize("budget", [1, 8, 32])
@pytest.mark.parametrize("length", [10, 300])
def test_a_stream_past_the_length_is_a_convolution_by_filters_that_end_in_zeros(length, budget):
    filters = Filters(length, 32)
    layer, inputs = layer_and_inputs(1000)
    with torch.no_grad():
        gates = layer.gates(inputs, filters, budget).numpy()
        filtered = np.stack([lfilter(taps, 1, inputs.numpy(), axis=1) for taps in filters.taps[:budget]], axis=2)
        mixed = np.einsum("rsk,rskw,kwv->rsv", gates, filtered, layer.matrices[:budget].numpy(), optimize=True)
        close(streamed(layer, inputs, filters, budget, 7), layer.direct(inputs) + torch.tensor(mixed).float())
