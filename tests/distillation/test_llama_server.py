"""The endpoint teacher on a real server. It skips without llama-server, or where its models cannot be downloaded."""

import json
import shutil
from pathlib import Path

import numpy as np
import openai
import polars as pl
import pytest
import served as own
from llama_server import serving, write_gguf
from scipy.special import softmax

import stillroom as sr
from stillroom.llm.chat import Chat
from stillroom.llm.wording import INSTRUCTION, build_prompts
from stillroom.modeling.continuations import score_reference
from stillroom.modeling.pretrained import Pretrained
from stillroom.teachers.endpoint import EndpointEnsemble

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


def test_a_client_changes_only_its_url_from_logging_to_being_served(served, tmp_path):
    shots = [
        {"role": role, "content": text}
        for pair in SHOTS
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    messages = pl.read_csv(MESSAGES).filter(pl.col("topic").is_in(LABELS))["message"]
    texts = list(dict.fromkeys(" ".join(text.split()[:4]) for text in messages))[:92]  # The server is slow.

    def classify(url, texts):
        """This is the user's program. Every other call is streamed."""
        client = openai.OpenAI(base_url=url, api_key="a-test-key")
        for number, text in enumerate(texts):
            messages = [
                {"role": "system", "content": "Answer billing or delivery."},
                *shots,
                {"role": "user", "content": text},
            ]
            raw = client.chat.completions.with_raw_response.create(
                model="smollm2", messages=messages, temperature=0, max_tokens=4, stream=bool(number % 2)
            )
            parts = (
                [chunk.choices[0].delta for chunk in raw.parse() if chunk.choices]
                if number % 2
                else [raw.parse().choices[0].message]
            )
            yield "".join(part.content or "" for part in parts), raw.headers.get("x-stillroom-answered-by")

    with own.process(None, "--fallback", served[0], "--log", tmp_path / "log.csv") as (_, url):
        logged = [reply for reply, _ in classify(f"{url}/v1", texts[:80])]
    assert pl.read_csv(tmp_path / "log.csv")["llm_answer"].to_list() == logged

    sr.distill(
        tmp_path / "log.csv",
        tmp_path / "run",
        labels=LABELS,
        student=STUDENT,
        min_agreement=0.6,
        training={"epochs": 2},
    )
    with own.process(tmp_path / "run", "--fallback", served[0]) as (_, url):
        replies, answerers = zip(*classify(f"{url}/v1", texts[80:]), strict=True)
    direct = [reply for reply, _ in classify(served[0], texts[80:])]

    assert "student" in answerers[::2]
    assert "student" in answerers[1::2]
    assert np.mean(np.array(replies) == direct) >= 0.5
