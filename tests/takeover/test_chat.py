"""`serve --fallback`, as the official client sees it."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import polars as pl
import pytest
import served
import tiny
from chat_server import error, serving, worded

from stillroom.inference.classifier import Engine
from stillroom.inference.settings import ServeSettings
from stillroom.serving.takeover import passing_application

WHO = "x-stillroom-answered-by"
CHAT = "/v1/chat/completions"
FAMILIAR = "the soup was rice today"
STRANGE = f"{' '.join(tiny.STRANGE)} goal"


@pytest.fixture
def serve(logged_run, llm):
    return lambda **settings: served.thread(Engine(logged_run / "model"), **{"fallback": llm.url} | settings)


def ask(client, body, key="the-callers-own-key"):
    """Give the reply's text, and who answered."""
    official = openai.OpenAI(base_url=f"{client.base_url}/v1", api_key=key, max_retries=0)
    raw = official.chat.completions.with_raw_response.create(**body)
    if body.get("stream"):
        return "".join(chunk.choices[0].delta.content or "" for chunk in raw.parse() if chunk.choices), raw.headers[WHO]
    return raw.parse().choices[0].message.content, raw.headers[WHO]


@pytest.mark.parametrize(
    "delivery", [{}, {"stream": True}, {"stream": True, "stream_options": {"include_usage": True}}]
)
def test_a_sure_call_is_answered_locally_in_the_llms_form_and_an_unsure_one_is_passed_on(serve, llm, call, delivery):
    with serve() as client:
        assert ask(client, call(FAMILIAR, **delivery)) == ('{"topic": "food"}', "student")
        assert llm.requests == []
        assert ask(client, call(STRANGE, **delivery)) == ('{"topic": "sport"}', "fallback")

    assert llm.requests[0]["key"] == "Bearer the-callers-own-key"


def test_any_other_call_passes_through_unchanged(serve, llm, call):
    usual = call(FAMILIAR)
    others = [
        usual | {"model": "another"},
        usual | {"temperature": 1},
        usual | {"n": 2},
        usual | {"logprobs": True},
        usual | {"tools": [{"type": "function", "function": {"name": "f"}}]},
        usual | {"messages": usual["messages"][1:]},
        usual | {"messages": [usual["messages"][0], {"role": "user", "content": f"Translate: {FAMILIAR}"}]},
    ]
    with serve() as client:
        assert [client.post(CHAT, json=body).headers[WHO] for body in others] == ["fallback"] * len(others)
        assert client.get("/v1/models?limit=1").json()["data"] == [{"id": "mock-model"}]

    assert all(sent.items() >= body.items() for sent, body in zip(llm.requests, others, strict=True))
    assert llm.paths[-1] == "/v1/models?limit=1"


def test_the_caller_gets_the_llms_own_error_and_a_dead_llm_is_named(serve, llm, call):
    llm.behave = lambda request, number: error(429, "slow down", Retry_After=7)
    with serve() as client:
        reply = client.post(CHAT, json=call(STRANGE))
    assert (reply.status_code, reply.headers["retry-after"], reply.json()) == (
        429,
        "7",
        {"error": {"message": "slow down"}},
    )

    with serving() as gone:
        pass
    with serve(fallback=gone.url) as client:
        with pytest.raises(openai.InternalServerError, match="did not answer"):
            ask(client, call(STRANGE))
        sure, unsure = client.post("/v1/classify", json={"texts": [FAMILIAR, STRANGE]}).json()["results"]
    assert (sure["answered_by"], unsure["prediction"], unsure["reason"]) == ("student", None, "fallback failed")


def test_a_slow_llm_holds_up_no_local_answer(serve, llm, call):
    release = threading.Event()
    rightly = llm.behave
    llm.behave = lambda request, number: release.wait(30) and rightly(request, number)
    with serve(max_waiting=2) as client, ThreadPoolExecutor(6) as threads:
        slow = []
        for number in range(3):
            for path, body in ((CHAT, call(STRANGE)), ("/v1/classify", {"texts": [f"{STRANGE} {number}"]})):
                slow.append(threads.submit(client.post, path, json=body))
                served.until(lambda: len(llm.requests) == len(slow))

        assert ask(client, call(FAMILIAR))[1] == "student"
        assert client.post("/v1/classify", json={"texts": [FAMILIAR]}).json()["results"][0]["answered_by"] == "student"
        assert not any(each.done() for each in slow)
        release.set()
        assert slow[1].result().json()["results"][0]["answered_by"] == "fallback"


def test_once_agreement_has_fallen_it_says_so_and_passes_every_row_on(serve, llm, call, capsys):
    llm.behave = lambda request, number: worded(request, "sport")
    with serve(audit=0.5) as client:
        assert "stillroom_agreement_alarm 0.0" in client.get("/metrics").text
        answerers = [client.post(CHAT, json=call(FAMILIAR)).headers[WHO] for _ in range(60)]
        (row,) = client.post("/v1/classify", json={"texts": [FAMILIAR]}).json()["results"]
        assert "stillroom_agreement_alarm 1.0" in client.get("/metrics").text

    assert set(answerers[40:]) == {"fallback"}
    assert (row["prediction"], row["answered_by"]) == ("sport", "fallback")
    assert capsys.readouterr().err.count("has fallen") == 1


def test_with_a_key_of_its_own_the_server_lets_nobody_else_spend_the_llms(serve, llm, call):
    with serve(api_key="sesame") as client:
        with pytest.raises(openai.AuthenticationError):
            ask(client, call(STRANGE))
        assert client.get("/v1/models").status_code == 401
        ask(client, call(STRANGE), key="sesame")

    assert [request["key"] for request in llm.requests] == ["Bearer sk-not-to-be-seen"]


def test_with_no_model_it_passes_every_call_on_and_logs_the_answers_without_any_key(llm, call, tmp_path):
    rightly = llm.behave
    llm.behave = lambda request, number: error(500, "oops") if number == 3 else rightly(request, number)
    texts = ['=soup, "rice"\nbread', "goal"]
    with served.running_app(passing_application(ServeSettings(fallback=llm.url, log=tmp_path / "log.csv"))) as client:
        replies = [ask(client, call(text, stream=stream))[0] for text, stream in zip(texts, (False, True), strict=True)]
        assert client.post(CHAT, json=call("rain")).status_code == 500
    log = pl.read_csv(tmp_path / "log.csv")

    assert log.select("text", "llm_answer", "random_sample").rows() == [
        (f"Text: {text}\nTopic?", reply, True) for text, reply in zip(texts, replies, strict=True)
    ]
    assert log["request"].n_unique() == 1
    assert "key" not in (tmp_path / "log.csv").read_text()


def test_with_a_model_the_log_tells_the_audited_rows_from_those_set_aside(serve, call, tmp_path):
    for share in (0, 1):
        with serve(audit=share, log=tmp_path / "log.csv") as client:
            for text in (FAMILIAR, STRANGE):
                ask(client, call(text))

    assert pl.read_csv(tmp_path / "log.csv")["random_sample"].to_list() == [False, True, True]


def test_the_audit_asks_afresh_about_a_text_that_is_in_the_cache(serve, llm):
    with serve(audit=1) as client:
        client.post("/v1/classify", json={"texts": [FAMILIAR] * 12})
        llm.behave = lambda request, number: worded(request, "sport")
        client.post("/v1/classify", json={"texts": [FAMILIAR]})
        series = client.get("/metrics").text

    assert len(llm.requests) == 2
    assert "stillroom_agreement 0.5" in series


def test_an_uncertified_model_answers_no_chat_call(logged_run, llm, call, tmp_path, capsys):
    path = shutil.copytree(logged_run / "model", tmp_path / "model") / "stillroom.json"
    path.write_text(path.read_text().replace('"certified": true', '"certified": false'))
    with served.thread(Engine(path.parent), fallback=llm.url) as client:
        assert ask(client, call(FAMILIAR))[1] == "fallback"

    assert "uncertified" in capsys.readouterr().err
