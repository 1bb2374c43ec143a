import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import polars as pl
import pytest
import served
import tiny
from polars.testing import assert_frame_equal
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError

import stillroom as sr
from stillroom.inference.classifier import Engine
from stillroom.inference.settings import ServeSettings
from stillroom.serving import gate
from stillroom.serving.messages import Answer, Question
from stillroom.serving.process import permitted_address

ROUTE, JSON = "/v1/classify", {"Content-Type": "application/json"}
TEXTS = [*tiny.table(150, seed=1)["text"], "", None, " ".join(tiny.STRANGE), "a\u2028b\r\n"]


class Held(Engine):
    """Keeps each batch until the test lets it go, and fails on one word."""

    def __init__(self, folder):
        super().__init__(folder)
        self.go, self.batches = threading.Event(), []

    def score(self, texts):
        self.batches.append(texts)
        assert self.go.wait(60)
        if "poison" in texts:
            raise RuntimeError("A secret cause")
        return super().score(texts)


@pytest.fixture(scope="module")
def client(toy_run):
    with served.thread(Engine(toy_run / "model"), max_texts=200, max_bytes=50_000) as running:
        yield running


def series(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def assert_as_predicted(results, expected):
    assert_frame_equal(pl.DataFrame(results, schema=expected.schema), expected, abs_tol=1e-4)
    assert list(results[0]) == expected.columns


@pytest.mark.parametrize("probabilities", [False, True])
def test_results_are_predicts_columns(client, toy_run, probabilities):
    results = client.post(ROUTE, json={"texts": TEXTS, "probabilities": probabilities}).json()["results"]

    assert_as_predicted(results, sr.Classifier.from_pretrained(toy_run).predict(TEXTS, probabilities=probabilities))
    assert list(results[0])[:8] == list(Answer.model_fields)[:8]
    assert client.post(ROUTE, json={"texts": []}).json() == {"results": []}


def test_rows_are_read_as_a_table_is(marked_run):
    subject, body = tiny.MARKED_COLUMNS
    rows = [
        {"BODY ": "the soup", subject: " rice ", "id": [1]},
        {body: "hail", subject: None},
        {body: 7.0, subject: ""},
    ]
    with served.thread(Engine(marked_run / "model")) as client:
        results = client.post(ROUTE, json={"rows": rows}).json()["results"]
        lacking = client.post(ROUTE, json={"rows": [rows[0], {body: "hail"}]})

    assert_as_predicted(results, sr.Classifier.from_pretrained(marked_run).predict(["rice\nthe soup", "hail", "7"]))
    assert (lacking.status_code, f'rows[1] needs one key "{subject}"' in lacking.json()["detail"]) == (422, True)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 422, "no JSON object"),
        (b"{", 422, "not JSON"),
        (b'["a"]', 422, "no JSON object"),
        (b"{}", 422, "one of texts and rows"),
        (b'{"texts": ["a"], "rows": []}', 422, "not both"),
        (b'{"texts": "a"}', 422, "texts: "),
        (b'{"texts": ["a", NaN]}', 422, "texts[1]: "),
        (b'{"text": ["a"]}', 422, "text: "),
        (b'{"\\ud83d": 1}', 422, "Send "),
        (b'{"rows": [{"\\ud83d": 1}]}', 422, 'needs one key "text"'),
        (b'{"rows": [{"text": ["a"]}]}', 422, "a list or an object"),
        (b'{"texts": ["\xff"]}', 400, "not UTF-8, or is nested"),
        pytest.param(b"[" * 40_000, 400, "not UTF-8, or is nested", id="deep"),
        pytest.param(json.dumps({"texts": ["a"] * 201}), 413, "--max-texts is 200", id="many"),
        pytest.param(json.dumps({"texts": ["a" * 50_000]}), 413, "--max-bytes, which is 50,000", id="large"),
        pytest.param([b" " * 30_000] * 2, 413, "--max-bytes", id="chunked"),
    ],
)
def test_a_bad_request_is_told_the_cause(client, body, status, cause):
    reply = client.post(ROUTE, content=iter(body) if isinstance(body, list) else body, headers=JSON)

    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text
    assert series(client)["stillroom_waiting_texts",] == 0


@pytest.mark.parametrize("body", [{"texts": [1] * 999}, {"rows": [1] * 999}, dict.fromkeys(map(str, range(999)))])
def test_a_body_full_of_faults_is_not_described_fault_by_fault(body):
    with pytest.raises(ValidationError) as refusal:
        Question.model_validate(body)
    assert refusal.value.error_count() < 5


def test_a_nan_is_no_text(client):
    reply = client.post(ROUTE, content=b'{"rows": [{"text": NaN}]}', headers=JSON)
    assert reply.json()["results"][0]["reason"] == "empty"


def test_a_client_that_leaves_frees_its_place_and_costs_no_work(toy_run):
    engine = Held(toy_run / "model")
    with served.thread(engine) as client, ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.post, ROUTE, json={"texts": ["fog"]})
        served.until(lambda: engine.batches)
        with pytest.raises(httpx.ReadTimeout):
            client.post(ROUTE, json={"texts": ["soup"]}, timeout=0.3)
        served.until(lambda: ("stillroom_requests_total", "499") in series(client))
        assert series(client)["stillroom_waiting_texts",] == 1
        engine.go.set()
        assert (first.result().status_code, client.post(ROUTE, json={"texts": ["hail"]}).status_code) == (200, 200)

    assert engine.batches == [["fog"], ["hail"]]


def test_a_text_cut_within_an_emoji_is_answered(client):
    reply = client.post(ROUTE, content=b'{"texts": ["the soup was rice \\ud83d"]}', headers=JSON)
    assert reply.json()["results"][0]["prediction"] == "food"


def test_waiting_requests_share_a_batch_and_a_bad_one_fails_alone(toy_run):
    engine, texts = Held(toy_run / "model"), ["the soup was rice", "our goal coach", "poison", "rain and hail"]
    with served.thread(engine, max_waiting=4) as client, ThreadPoolExecutor(4) as pool:
        replies = []
        for count, text in enumerate(texts, 1):
            body = {"texts": [text], "probabilities": count == 2}
            replies.append(pool.submit(client.post, ROUTE, json=body))
            served.until(lambda count=count: series(client)["stillroom_waiting_texts",] == count)
        busy, health = client.post(ROUTE, json={"texts": ["fog"]}), client.get("/health")
        engine.go.set()
        first, second, bad, last = (reply.result() for reply in replies)
        alone = client.post(ROUTE, json={"texts": ["fog"] * 9})

    assert (busy.status_code, busy.headers["Retry-After"], "--max-waiting is 4" in busy.text) == (503, "1", True)
    assert (health.status_code, alone.status_code, bad.status_code, "secret" in bad.text) == (200, 200, 500, False)
    assert sorted(engine.batches[1]) == sorted(texts[1:])
    results = [reply.json()["results"][0] for reply in (first, second, last)]
    assert [(one["prediction"], "p_food" in one) for one in results] == list(zip(tiny.TOPICS, [0, 1, 0], strict=True))


def test_a_long_request_does_not_hold_up_a_short_one(toy_run):
    engine = Held(toy_run / "model")
    with served.thread(engine, max_texts=50_000, max_waiting=50_000) as client, ThreadPoolExecutor(2) as pool:
        pool.submit(client.post, ROUTE, json={"texts": ["fog"] * 10_000})
        served.until(lambda: engine.batches)
        pool.submit(client.post, ROUTE, json={"texts": ["soup"]})
        served.until(lambda: series(client)["stillroom_waiting_texts",] == 10_001)
        engine.go.set()

    assert "soup" in engine.batches[1] + engine.batches[2]


def test_a_stalled_body_loses_its_place(client, monkeypatch):
    monkeypatch.setattr(gate, "BODY_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as stalled:
        stalled.sendall(b"POST /v1/classify HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{")
        assert stalled.recv(1000).startswith(b"HTTP/1.1 408")


def test_metrics_give_the_rates_of_what_was_answered(toy_run):
    with served.thread(Engine(toy_run / "model")) as client:
        results = pl.DataFrame(client.post(ROUTE, json={"texts": TEXTS}).json()["results"], infer_schema_length=None)
        client.post(ROUTE, json={})
        found = series(client)

    assert found["stillroom_abstention_rate",] == pytest.approx(results["abstain"].mean())
    assert found["stillroom_novelty_rate",] == pytest.approx((results["reason"] == "unfamiliar").sum() / len(TEXTS))
    assert found["stillroom_novelty_rate",] > 0
    assert found["stillroom_rows_total", "empty"] == 2
    assert found["stillroom_predictions_total", "food"] == len(results.filter(prediction="food", abstain=False))
    assert (found["stillroom_requests_total", "200"], found["stillroom_requests_total", "422"]) == (1, 1)


def test_a_key_guards_the_model_and_the_metrics(toy_run):
    with (
        served.process(toy_run, STILLROOM_API_KEY="sesame\n") as (_, url),
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        statuses = [
            client.post(ROUTE, json={"texts": ["fog"]}, headers={"Authorization": header}).status_code
            for header in (b"", b"Bearer sesam", b"Basic sesame", b"Bearer \xff", b"bearer sesame")
        ]
        assert statuses == [401, 401, 401, 401, 200]
        assert [client.get(path).status_code for path in ("/metrics", "/health", "/", "/docs")] == [401, 200, 200, 200]
        assert client.get("/openapi.json").json()["components"]["securitySchemes"]["key"]["scheme"] == "bearer"
        assert "sesame" not in client.get("/").text


def test_another_address_needs_a_key_or_the_flag():
    """Nothing is bound here."""
    with pytest.raises(sr.StillroomError, match=r"STILLROOM_API_KEY.*--no-auth"):
        permitted_address(ServeSettings(host="0.0.0.0"))

    for settings in {"api_key": "sesame"}, {"no_auth": True}:
        assert permitted_address(ServeSettings(host="0.0.0.0", **settings))[1] == ("0.0.0.0", 8000)
    assert permitted_address(ServeSettings())[1] == ("127.0.0.1", 8000)


def test_a_mistake_in_starting_gets_one_message(command, toy_run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, cause in [
            (["--port", taken.getsockname()[1]], "already in use"),
            (["--port", 70_000], "below 65536"),
            (["--api-key", " "], "key is empty"),
            (["--api-key", "a", "--no-auth"], "contradicts"),
            (["--budget", 4], "no budget 4"),
        ]:
            status, _, message = command("serve", toy_run, *flags)
            assert (status, cause in message) == (2, True), message


def test_sigterm_lets_accepted_requests_finish(toy_run):
    body = json.dumps({"texts": TEXTS}).encode()
    with served.process(toy_run) as (server, url), httpx.Client(base_url=url, trust_env=False) as client:
        address = "127.0.0.1", client.base_url.port
        with socket.create_connection(address) as accepted:
            head = (
                b"POST /v1/classify HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            )
            accepted.sendall(head % len(body) + body[:-1])
            served.until(lambda: series(client)["stillroom_waiting_texts",] == 1)
            server.send_signal(signal.SIGTERM)

            def refuses():
                with socket.socket() as late:
                    return late.connect_ex(address) != 0

            served.until(refuses)
            accepted.sendall(body[-1:])
            reply = accepted.makefile("rb").read()

        assert len(json.loads(reply.partition(b"\r\n\r\n")[2])["results"]) == len(TEXTS)
        assert server.wait(60) == 0


def test_a_client_that_never_reads_its_reply_holds_up_the_exit_only_so_long():
    script = """
import socket
from starlette.responses import Response
from stillroom.serving import sockets
sockets.STOP_SECONDS = 1
sockets.run_until_stopped(Response(bytes(50_000_000)), socket.create_server(("127.0.0.1", 0)), "{url}")"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stderr.readline().rpartition(":")[2])
            with socket.create_connection(("127.0.0.1", port)) as stalled:
                stalled.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
                assert stalled.recv(4) == b"HTTP"
                server.send_signal(signal.SIGTERM)
                assert server.wait(60) == 0
        finally:
            server.kill()


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(client, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    line = [sys.executable, "-m", "schemathesis.cli", "run", f"{client.base_url}/openapi.json", "--checks", checks]
    flags = ["--max-examples", "60", "--seed", "0", "--suppress-health-check", "all"]
    done = subprocess.run(
        line + flags, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"NO_PROXY": "127.0.0.1"}
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert series(client)["stillroom_requests_total", "200"] > 5
