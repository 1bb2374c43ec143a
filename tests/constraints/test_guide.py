import itertools
import math
import os
import re
import subprocess
import sys
from collections import Counter

import languages
import numpy as np
import pytest
import torch
import transformers
from scipy.stats import chisquare

from stillroom import Constraint, StillroomError
from stillroom.constraints.kernels import cpu, direct
from stillroom.constraints.kernels.chains import Chains
from stillroom.constraints.kernels.recycling import recycled

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton.runtime.interpreter")

PATTERNS = ["(ab)*", "a+b?", ".*ba.*", "(a|bb){2,3}", "(?!.*aa).*"]
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 6}, "age": {"type": "integer", "minimum": 0}},
    "required": ["name"],
}


def guide_for(pattern):
    return Constraint.from_regex(pattern).for_tokenizer(languages.four_tokens())


def accepted(pattern, length):
    """Every accepted sequence of `four_tokens`, by trying them all."""
    texts = {
        each: "".join(["$", "a", "b", "ab"][token] for token in each)
        for each in itertools.product(range(4), repeat=length)
    }
    return torch.tensor(
        [
            each
            for each, text in texts.items()
            if "$" not in text.rstrip("$") and re.fullmatch(pattern, text.rstrip("$"))
        ]
    )


def along(x, sequences):
    """`[batch, sequences, length]`"""
    return x[:, torch.arange(x.shape[1]), sequences]


def value_and_gradient(function, x):
    x = x.clone().requires_grad_()
    value = function(x)
    weights = torch.linspace(1, -2, len(x)).to(value)
    return value.detach().cpu().double(), torch.autograd.grad(value, x, weights)[0].cpu().double()


def assert_close(found, expected):
    torch.testing.assert_close(found[0], expected[0], rtol=1e-6, atol=1e-5)
    assert (found[1] - expected[1]).norm() <= 1e-5 * expected[1].norm()


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_values_and_gradients_agree_with_enumeration(pattern, backend, device):
    guide, sequences, logits = guide_for(pattern), accepted(pattern, 5), 2 * noise(3, 5, 4)

    expected = value_and_gradient(lambda x: along(x.log_softmax(2), sequences).sum(2).logsumexp(1), logits.double())
    assert_close(value_and_gradient(lambda x: guide.log_prob(logits=x, backend=backend), logits.to(device)), expected)

    probs = logits.softmax(2)
    expected = value_and_gradient(lambda x: along(x, sequences).prod(2).sum(1).log(), probs.double())
    assert_close(value_and_gradient(lambda x: guide.log_prob(probs=x, backend=backend), probs.to(device)), expected)


def test_a_token_of_no_probability_still_has_its_gradient(backend, device):
    if backend == "autograd":
        pytest.skip("the reference passes no gradient through a zero")
    probs, sequences = torch.eye(4)[torch.tensor([[1, 2, 3, 0]])], accepted(".*ba.*", 4)
    expected = value_and_gradient(lambda x: along(x, sequences).prod(2).sum(1).log(), probs.double())
    guide = guide_for(".*ba.*")
    assert_close(value_and_gradient(lambda x: guide.log_prob(probs=x, backend=backend), probs.to(device)), expected)


def test_a_vanishing_probability_is_exact(backend, device):
    """Nearly all the mass stays in a state that never accepts, which defeats scaling by the total."""
    probs = torch.tensor([1e-30, 1.0, 1e-30, 0.0]).repeat(1, 20, 1).to(device)
    guide = guide_for("a{0,30}b{20}")
    value, gradient = value_and_gradient(lambda x: guide.log_prob(probs=x, backend=backend), probs)
    assert value.item() == pytest.approx(-600 * math.log(10))
    assert gradient[0, :, 2].tolist() == pytest.approx([1e30] * 20, rel=1e-3)


@pytest.mark.parametrize("scale", [30, 2000])
def test_logits_far_apart_or_barred_are_exact(backend, device, scale):
    if backend == "autograd":
        pytest.skip("the reference takes a softmax first")
    logits, sequences, guide = scale * noise(3, 5, 4), accepted("(a|bb){2,3}", 5), guide_for("(a|bb){2,3}")
    logits[0, 1, 1], logits[1, :, 3] = -torch.inf, torch.finfo(torch.float32).min
    expected = value_and_gradient(lambda x: along(x.log_softmax(2), sequences).sum(2).logsumexp(1), logits.double())
    assert_close(value_and_gradient(lambda x: guide.log_prob(logits=x, backend=backend), logits.to(device)), expected)


@pytest.mark.parametrize("form", ["probs", "logits"])
def test_an_impossible_row_gives_minus_infinity_and_spoils_no_other(backend, device, form):
    probs = torch.tensor([[[0, 0, 1.0, 0]], [[0, 0.5, 0.5, 0]]], device=device)
    x = probs if form == "probs" else probs.log()
    value, gradient = value_and_gradient(lambda x: guide_for("a").log_prob(**{form: x}, backend=backend), x)
    assert value.tolist() == [-math.inf, pytest.approx(math.log(0.5))]
    assert not gradient[0].any()
    assert gradient[1].isfinite().all()


@pytest.fixture(scope="module", params=["openai-community/gpt2", "google/flan-t5-base"])
def real(request):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(request.param)
    except OSError:
        pytest.skip(f"{request.param} cannot be downloaded")
    schema = PERSON | {"additionalProperties": False}
    rule = Constraint.from_json_schema(schema) if "gpt2" in request.param else Constraint.containing(["tea", "milk"])
    return rule, tokenizer


@pytest.mark.slow
@pytest.mark.parametrize("form", ["probs", "logits"])
def test_gradients_on_a_real_vocabulary_agree_with_float64(real, backend, device, form):
    rule, tokenizer = real
    guide, logits = rule.for_tokenizer(tokenizer), 3 * noise(2, 7 if backend == "triton" else 63, len(tokenizer) + 5)
    x = (logits.softmax(2) if form == "probs" else logits).to(device)
    expected = value_and_gradient(lambda x: guide.log_prob(**{form: x}, backend="autograd"), x.double())
    x = x.double() if backend == "autograd" else x
    name = "auto" if backend == "autograd" else backend
    assert_close(value_and_gradient(lambda x: guide.log_prob(**{form: x}, backend=name), x), expected)


def test_an_open_schema_agrees_across_back_ends(backend, device):
    tokenizer = languages.byte_level()
    guide, logits = (
        Constraint.from_json_schema(PERSON).for_tokenizer(tokenizer),
        noise(1, 13, len(tokenizer)).to(device),
    )
    expected = value_and_gradient(lambda x: guide.log_prob(logits=x, backend="autograd"), logits.double())
    assert_close(value_and_gradient(lambda x: guide.log_prob(logits=x, backend=backend), logits), expected)


def test_decoded_texts_are_accepted(real, device):
    rule, tokenizer = real
    guide, logits = rule.for_tokenizer(tokenizer), 20 * noise(5, 16, len(tokenizer)).to(device)
    for tokens in guide.best(logits=logits), guide.sample(logits=logits):
        texts = tokenizer.batch_decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        assert all(map(rule.accepts, texts))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_best_sequence_is_the_best_of_all(pattern, dtype, device):
    logits, sequences = (50 * noise(7, 5, 4)).to(dtype), accepted(pattern, 5)
    expected = sequences[along(logits, sequences).sum(2).argmax(1)]
    assert guide_for(pattern).best(logits=logits.to(device)).tolist() == expected.tolist()

    fixed = torch.tensor([-1, -1, sequences[-1, 2], -1, -1]).expand(7, -1)
    sequences = sequences[sequences[:, 2] == fixed[0, 2]]
    expected = sequences[along(logits, sequences).sum(2).argmax(1)]
    logits[:, 2] = -torch.inf
    assert guide_for(pattern).best(logits=logits.to(device), fixed=fixed).tolist() == expected.tolist()


@pytest.mark.parametrize("second", [-1, 2])
@pytest.mark.parametrize("pattern", [".*", ".*ba.*", "(a|bb){2,3}"])
def test_samples_come_as_often_as_they_should(pattern, second, device):
    logits, sequences, draws = noise(1, 4, 4) / 2, accepted(pattern, 4), 6000
    sequences = sequences[(sequences[:, 1] == second) | (second < 0)]
    fixed, generator = torch.tensor([-1, second, -1, -1]).expand(draws, -1), torch.Generator().manual_seed(0)
    samples = guide_for(pattern).sample(
        logits=logits.expand(draws, -1, -1).to(device), fixed=fixed, generator=generator
    )

    counts = Counter(map(tuple, samples.tolist()))
    observed = [counts[tuple(sequence)] for sequence in sequences.tolist()]
    assert sum(observed) == draws
    assert chisquare(observed, draws * along(logits.double(), sequences)[0].sum(1).softmax(0)).pvalue > 1e-3


def test_half_precision_and_strided_input_are_taken():
    guide, logits = guide_for("a+b?"), noise(4, 5, 2).bfloat16().permute(2, 1, 0).requires_grad_()
    value = guide.log_prob(logits=logits)
    value.sum().backward()
    assert torch.equal(value, guide.log_prob(logits=logits.float().contiguous()))
    assert logits.grad.dtype == torch.bfloat16

    faint = torch.tensor([[[1, 1e-6, 0, 0]]], dtype=torch.float16, requires_grad=True)
    assert torch.autograd.grad(guide.log_prob(probs=faint).sum(), faint)[0].isfinite().all()


@pytest.mark.parametrize("bad", [-0.5, math.nan, math.inf])
@pytest.mark.parametrize("token", range(4))
def test_bad_numbers_are_refused(backend, device, bad, token):
    x, guide = torch.full((1, 2, 4), 0.25, device=device), guide_for("a")
    x[0, 1, token] = bad
    with pytest.raises(StillroomError, match="pass them as logits="):
        guide.log_prob(probs=x, backend=backend)
    for call in (lambda logits: guide.log_prob(logits=logits, backend=backend), guide.best, guide.sample) * (
        bad != -0.5
    ):
        with pytest.raises(StillroomError, match="NaN or"):
            call(logits=x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda guide: guide.log_prob(probs=torch.ones(1, 2, 4)), "No match fits in 2 tokens: the shortest takes 3"),
        (lambda guide: guide.best(logits=torch.ones(1, 2, 4)), "the shortest takes 3"),
        (lambda guide: guide.best(logits=torch.ones(1, 3, 4), fixed=[[1, None, 2]]), "whole numbers"),
        (lambda guide: guide.log_prob(), "Give one of the two"),
        (lambda guide: guide.log_prob(probs=torch.ones(3, 4)), r"add the batch with x\[None\]"),
        (lambda guide: guide.log_prob(probs=torch.ones(1, 4, 3)), "the tokenizer has 4 tokens"),
        (lambda guide: guide.log_prob(probs=torch.ones(1, 3, 4), backend="cuda"), "Choose from auto, numba"),
        (lambda guide: guide.best(logits=torch.ones(1, 3, 4), fixed=torch.tensor([[2, -1, -1]])), "fits row 0"),
        (lambda guide: guide.sample(logits=torch.ones(1, 3, 4), fixed=torch.tensor([[9, -1, -1]])), "id below 4"),
    ],
)
def test_a_wrong_call_is_explained(call, message):
    with pytest.raises(StillroomError, match=message):
        call(guide_for("ababab"))


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from stillroom.constraints.kernels import gpu

for flag in False, True:
    for kernel, types, constants in [
        (gpu.piece_masses, "*fp32 *i32 *fp32 *fp32 i32 i32", (flag, gpu.PIECES, gpu.PIECE)),
        (gpu.recursion, "*fp64 *fp64 *i32 *i32 *i32 *i32 *i32 i32 i32 i32", (flag, gpu.STATES, gpu.EDGES)),
        (gpu.spreading, "*fp32 *fp32 *fp32 *i32 *fp32 i32 i32", (flag, gpu.TOKENS)),
    ]:
        signature = dict(zip(kernel.arg_names, types.split() + ["constexpr"] * len(constants)))
        source = triton.compiler.ASTSource(kernel, signature, dict(zip(kernel.arg_names[-len(constants):], constants)))
        print(len(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]) > 0)
"""


@pytest.mark.slow
def test_the_triton_kernels_compile_for_a_gpu(tmp_path):
    """The interpreter checks their results, but takes code that the compiler would not."""
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", COMPILE], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 6, done.stderr


@pytest.mark.parametrize("backend", ["numba", "torch", "autograd"])
def test_a_mass_on_the_edge_of_underflow_leaves_the_gradient_finite(backend):
    guide, even = guide_for("a"), torch.zeros(1, 1, len(languages.four_tokens()))
    logits = even.scatter(2, guide.best(logits=even)[..., None], -95.0).requires_grad_()

    assert torch.autograd.grad(guide.log_prob(logits=logits, backend=backend).sum(), logits)[0].isfinite().all()


def solved(programme, sums, wide_only, monkeypatch):
    with monkeypatch.context() as patch:
        if wide_only:
            patch.setattr(direct, "LEAST_TOTAL", np.inf)
        else:
            patch.setattr(cpu, "_solve_wide", None)
        return cpu.solve(programme, sums, torch.zeros_like(sums), differentiate=True)


@pytest.mark.parametrize("pattern", ['"[^"]{0,90}"', "[a-c]{0,70}x[^x]{20,50}|y(ab|é){0,40}"])
def test_runs_along_counting_chains_agree_with_single_edges_in_wide_numbers(pattern, monkeypatch):
    tokenizer = languages.byte_level()
    guide = Constraint.from_regex(pattern).for_tokenizer(tokenizer)
    programme = guide._programme_for(torch.zeros(1, 45, len(tokenizer)))
    sums = torch.rand(3, 45, programme.alignment.classes, dtype=torch.float64, generator=torch.manual_seed(0))

    assert Chains.of(programme).runs[:, 3].sum() > len(programme.sources) / 2
    torch.testing.assert_close(solved(programme, sums, False, monkeypatch), solved(programme, sums, True, monkeypatch))


@pytest.mark.parametrize("rarity", [1e-5, 1e-9, 1e-12, 1e-30])
def test_a_path_that_falls_far_behind_and_then_wins_is_not_lost(rarity):
    tokenizer = languages.byte_level()
    a, b, c = (tokenizer.encode(letter, add_special_tokens=False)[0] for letter in "abc")
    probs = torch.zeros(1, 50, len(tokenizer))
    probs[0, :20, [a, b]] = torch.tensor([1, rarity])
    probs[0, 20:, [a, b, c]] = torch.tensor([rarity, 1, 1])
    guide = Constraint.from_regex("a+|b+|c").for_tokenizer(tokenizer)
    assert guide.log_prob(probs=probs).item() == pytest.approx(20 * np.log(rarity), rel=1e-6)


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    first = recycled((600, 1000), np.float32)
    address = first.ctypes.data
    view = torch.from_numpy(first)[3:]
    del first
    second = recycled((600, 1000), np.float32)
    assert second.ctypes.data != address

    del view
    assert recycled((600, 1000), np.float32).ctypes.data == address
