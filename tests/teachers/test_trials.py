"""A teacher's model is tried before it is put to work, and Laplace avoids fused attention on every device."""

import pytest
import tiny
import torch
import transformers
from torch.overrides import TorchFunctionMode

from stillroom.core.errors import StillroomError
from stillroom.llm.wording import build_prompts
from stillroom.modeling.batches import model_inputs
from stillroom.modeling.placement import Placement
from stillroom.modeling.pretrained import Pretrained
from stillroom.students.networks import CausalStudent, EncoderStudent, Logits
from stillroom.teachers import linearised
from stillroom.teachers.local import LocalEnsemble

BATCH = model_inputs([[5, 6, 7, 8], [9, 10]], 0, torch.device("cpu"))


class NoFusedAttention(TorchFunctionMode):
    """Fails as Apple's GPU does, whichever of torch's backends is chosen."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is torch.nn.functional.scaled_dot_product_attention:
            raise NotImplementedError("Trying to use forward AD with _scaled_dot_product_attention_math_for_mps")
        return function(*arguments, **options or {})


def adapted(kind):
    if kind == "llama":
        student = CausalStudent(tiny.model(kind, transformers.AutoModelForCausalLM), [5, 6, 7], 0, 2, 0.5)
    else:
        student = EncoderStudent(tiny.model(kind, transformers.AutoModelForTextEncoding), 3, 2, 0.5)
    return Logits(student).eval()


@pytest.mark.parametrize("kind", ["bert", "llama", "t5"])
def test_laplace_uses_eager_attention_on_apples_gpu_and_then_restores_the_models_own(kind, monkeypatch):
    model = adapted(kind)
    networks = [part for part in model.modules() if isinstance(part, transformers.PreTrainedModel)]
    former = [network.config._attn_implementation for network in networks]
    steps = {name: torch.randn(2, *weight.shape) for name, weight in model.named_parameters() if weight.requires_grad}
    expected = linearised.linearised(model, steps, BATCH)

    choose = linearised.unfused_attention
    monkeypatch.setattr(linearised, "unfused_attention", lambda model, _: choose(model, torch.device("mps")))
    with NoFusedAttention():
        torch.testing.assert_close(linearised.linearised(model, steps, BATCH), expected, atol=1e-3, rtol=1e-3)
    assert [network.config._attn_implementation for network in networks] == former


def test_a_model_with_no_forward_derivative_is_refused_as_the_laplace_teacher():
    with NoFusedAttention(), pytest.raises(StillroomError, match=r"tiny cannot be the Laplace teacher: .* forward AD"):
        linearised.try_linearising("tiny", adapted("bert"), BATCH)


def ask_one_question(name):
    names = list(tiny.TOPICS)
    prompts = build_prompts(names, [""] * len(names), None, tiny.TEMPLATES[:1])
    return LocalEnsemble(Pretrained.open(name), Placement.choose("cpu", ray=False), names, prompts).ask(["soup"], 1)


def test_a_prompt_teacher_that_cannot_load_or_run_is_refused_at_its_first_question(tmp_path, float32):
    network = tiny.model("llama", transformers.AutoModelForCausalLM, vocab_size=16)
    name = tiny.saved(tmp_path, network, tiny.tokenizer("<s> $A"))
    with pytest.raises(StillroomError, match=r"cannot score the labels: .* Choose another --teacher-model"):
        ask_one_question(name)

    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(StillroomError, match="Cannot load the model"):
        ask_one_question(name)
