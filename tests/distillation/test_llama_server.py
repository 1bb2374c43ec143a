"""The endpoint teacher on a real server. It skips without llama-server, or where its models cannot be downloaded."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from llama_server import serving, write_gguf
from scipy.special import softmax

import stillroom as sr
from stillroom.llm.chat import Chat
from stillroom.llm.wording import build_prompts
from stillroom.modeling.continuations import score_reference
from stillroom.modeling.pretrained import Pretrained
from stillroom.teachers.endpoint import INSTRUCTION, EndpointEnsemble

MODEL, STUDENT = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
MESSAGES = Path(__file__).parents[2] / "examples" / "support_messages.csv"
LABELS, TEMPLATES = ["billing", "delivery"], ["{text}\nTopic, {choice}?", "Is this about {choice}? {text}"]
SHOTS = [
    ("I was charged twice.", "billing"),
    ("Where is my parcel?", "delivery"),
    ("The courier never came.", "delivery"),
    ("My invoice is wrong.", "billing"),
]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not installed")
    try:
        Pretrained.open(STUDENT)
        source = Pretrained.open(MODEL)
        model = source.load()
    except sr.StillroomError as error:
        pytest.skip(str(error))

    path = tmp_path_factory.mktemp("llama") / "smollm2.gguf"
    write_gguf(model, source.tokenizer, path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "a-test-key")
        patch.setenv("NO_PROXY", "127.0.0.1")
        with serving(path, "a-test-key") as url:
            yield url, model, source.tokenizer


def test_the_probabilities_through_the_server_are_those_of_the_model_itself(served):
    url, model, tokenizer = served
    (prompt,), texts = build_prompts(LABELS, ["", ""], None, TEMPLATES[:1]), ["Refund my card.", "The box is late."]
    found = EndpointEnsemble(Chat(url, 120), "smollm2", LABELS, [prompt], SHOTS, 2, None).ask(texts, 1)[0].mean()

    for text, probabilities in zip(texts, found, strict=True):
        turns = []
        for asked, label in [*SHOTS, (text, "")]:
            turns += [{"role": "user", "content": prompt.around(asked)}, {"role": "assistant", "content": label}]
        turns[0]["content"] = f"{INSTRUCTION}\n\n{turns[0]['content']}"
        context = tokenizer.apply_chat_template(turns[:-1], add_generation_prompt=True)["input_ids"]
        expected = softmax(score_reference(model, context, tokenizer(LABELS)["input_ids"]))
        np.testing.assert_allclose(probabilities, expected, atol=0.05)


def test_a_whole_run_goes_through_the_server_and_a_wrong_key_is_named(served, tmp_path, monkeypatch):
    pl.DataFrame(SHOTS, ["text", "label"], orient="row").write_csv(tmp_path / "shots.csv")
    table = pl.read_csv(MESSAGES).filter(pl.col("topic").is_in(LABELS)).select(text="message").head(30)
    prompts = {"templates": TEMPLATES, "examples": tmp_path / "shots.csv", "balance": True}
    settings = {"labels": LABELS, "endpoint": served[0], "student": STUDENT, "prompts": prompts}

    with monkeypatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "another")
        with pytest.raises(sr.StillroomError, match="refused the key"):
            sr.distill(table, tmp_path / "run", **settings)
    model = sr.distill(table, tmp_path / "run", training={"epochs": 2}, **settings)

    assert json.loads((tmp_path / "run/metrics.json").read_text())["rows"]["taught"] >= 27
    assert json.loads((tmp_path / "run/model/stillroom.json").read_text())["teacher"] == "smollm2.gguf"
    assert model.predict(["My parcel never arrived."])["epistemic"][0] >= 0
