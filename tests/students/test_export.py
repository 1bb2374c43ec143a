import numpy as np
import onnx
import onnxruntime
import pytest
import tiny
import torch
from scipy.special import entr
from transformers import AutoModelForCausalLM

from stillroom.core.batching import padded
from stillroom.inference.runtime import Runtime
from stillroom.modeling.lora import merge_adapters
from stillroom.students.export import network
from stillroom.students.export.quantization import quantize
from stillroom.students.export.trust import add_trust
from stillroom.students.heads import dirichlet_head
from stillroom.students.losses import dirichlet_epistemic
from stillroom.students.networks import CausalStudent, EncoderStudent
from stillroom.students.settings import DirichletSettings
from stillroom.trust.novelty import fit_novelty

CAUSAL = ["llama", "gpt2"]
RANDOM = np.random.default_rng(0)
TOKENS = [RANDOM.integers(4, 40, length).tolist() for length in [1, 2, 60, *RANDOM.integers(9, 30, 60)]]


def exported(kind, form="matched", seed=0):
    """A student with adapters that do something, its outputs a row at a time, and its graph."""
    if kind in CAUSAL:
        changes = {"num_key_value_heads": 1} if kind == "llama" else {}
        backbone = tiny.model(kind, AutoModelForCausalLM, initializer_range=0.1, **changes)
        student = CausalStudent(backbone, [5, 9, 7], text_starts=0, rank=4, frozen_share=0.5)
    else:
        student = EncoderStudent(tiny.model(kind, initializer_range=0.1), classes=3, rank=4, frozen_share=0.5)
    student.eval().head = dirichlet_head(DirichletSettings(form=form), 32)
    torch.manual_seed(seed)
    with torch.no_grad():
        for weight in student.parameters():
            if weight.requires_grad:
                weight.normal_(std=0.1)
        if form == "matched":
            student.head.by_features.normal_(std=0.5)
            student.head.by_doubt.zero_()
            student.centre.copy_(student(*map(torch.as_tensor, padded(TOKENS, 0))).pooled.mean(0))
        rows = [student(torch.tensor([row]), torch.ones(1, len(row), dtype=torch.long)) for row in TOKENS]
    outputs = {name: torch.cat(parts).numpy() for name, *parts in zip(rows[0]._fields, *rows, strict=True)}
    merge_adapters(student.backbone.base_model)
    return outputs, network.export_network(student)


def run(graph, folder, tokens=TOKENS, int8=False):
    network.save_graph(graph, folder / "model.onnx")
    return Runtime(folder / "model.onnx", pad_id=0, int8=int8).run(tokens)


@pytest.fixture(scope="module")
def bert():
    outputs, graph = exported("bert")
    return outputs, graph.SerializeToString()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("bert", "matched"),
        ("roberta", "softplus"),
        ("modernbert", "matched"),
        ("distilbert", "fixed"),
        ("mpnet", "matched"),
    ]
    + [(kind, "matched") for kind in CAUSAL],
)
def test_batched_onnx_agrees_with_unbatched_torch(kind, form, tmp_path):
    expected, graph = exported(kind, form)
    for name, values in run(graph, tmp_path).items():
        np.testing.assert_allclose(values, expected[name], atol=1e-4)


def test_a_shared_trace_computes_with_the_weights_of_each_student(bert, tmp_path):
    expected, graph = exported("bert", seed=1)

    assert not np.allclose(expected["logits"], bert[0]["logits"], atol=1e-2)
    for name, values in run(graph, tmp_path).items():
        np.testing.assert_allclose(values, expected[name], atol=1e-4)


def test_the_trust_layer_agrees_with_its_references_in_standard_operators(bert, tmp_path):
    outputs, graph = bert[0], onnx.load_from_string(bert[1])
    part = [{name: values[rows] for name, values in outputs.items()} for rows in (slice(3, 40), slice(40, None))]
    novelty = fit_novelty(part[0], np.arange(37) % 3, part[1])
    add_trust(graph, 3, 0.3, novelty)
    shipped = run(graph, tmp_path)

    probabilities = torch.tensor(outputs["logits"] / 0.3).double().softmax(1)
    epistemic = dirichlet_epistemic(probabilities, torch.tensor(outputs["log_precision"]).double().exp()).numpy()
    np.testing.assert_allclose(shipped["probabilities"], probabilities, atol=1e-5)
    np.testing.assert_allclose(shipped["epistemic"], epistemic, atol=1e-5)
    np.testing.assert_allclose(shipped["aleatoric"], entr(probabilities.numpy()).sum(1) - epistemic, atol=1e-5)
    np.testing.assert_allclose(shipped["novelty"], novelty.percentile(outputs), atol=2e-3)
    assert epistemic.max() > 100 * epistemic.min()

    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}
    assert b".py" not in graph.SerializeToString()


def test_onnx_runtime_fuses_the_transformer(bert, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime.InferenceSession(bert[1], options)

    operators = {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    assert {"Attention", "SkipLayerNormalization", "BiasGelu"} <= operators


def test_int8_stays_close_to_float_and_ignores_the_batch(bert, tmp_path):
    """The embeddings are compared, since a random head makes the size of the logits a matter of luck."""
    expected, graph = bert[0]["pooled"], onnx.load_from_string(bert[1])
    quantize(graph, TOKENS[::2], 0, tmp_path / "ranges.onnx")
    together = run(graph, tmp_path, int8=True)["pooled"]
    alone = Runtime(tmp_path / "model.onnx", pad_id=0, int8=True)

    assert sum(node.op_type == "DequantizeLinear" for node in graph.graph.node) == 2 * 12
    assert np.linalg.norm(together - expected) < 0.03 * np.linalg.norm(expected)
    np.testing.assert_allclose(together, [alone.run([row])["pooled"][0] for row in TOKENS], atol=1e-5)


def test_a_graph_too_large_for_one_file_keeps_its_weights_beside_it(bert, tmp_path, monkeypatch):
    monkeypatch.setattr(network, "LARGEST_SINGLE_FILE", 1000)

    np.testing.assert_allclose(run(onnx.load_from_string(bert[1]), tmp_path)["logits"], bert[0]["logits"], atol=1e-4)
    assert (tmp_path / "model.onnx.data").stat().st_size > 50_000
