"""The labelling page's server. tests/test_pages.py drives the page itself."""

import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import served
import tiny
from labellers import answer, copied, session_of

import stillroom as sr
from stillroom.serving.labelling.app import application


@pytest.fixture
def run(toy_run, tmp_path):
    return copied(toy_run, tmp_path)


@pytest.fixture
def client(run):
    with served.running_app(application(session_of(run))) as opened:
        yield opened


def shown(client):
    return client.get("/state").json()["state"]["certify"]


def right_answer(row):
    return {"key": row["key"], "label": tiny.topic_of(row["cells"][0][1])}


def test_a_text_comes_with_nothing_of_what_the_model_made_of_it(client):
    row = shown(client)["row"]

    assert set(row) == {"key", "cells"}
    assert row["cells"][0][1] in tiny.table(tiny.TOY_ROWS)["text"]


def test_two_servers_and_repeated_requests_double_no_answer_and_a_conflict_is_told(run, client):
    with served.running_app(application(session_of(run))) as other, ThreadPoolExecutor(4) as threads:
        given = right_answer(shown(client)["row"])
        replies = list(threads.map(lambda each: each.post("/answer", json=given), [client, other] * 4))
        conflict = other.post("/answer", json=given | {"label": None})

    assert {reply.status_code for reply in replies} == {200}
    assert conflict.status_code == 409
    assert f'with "{given["label"]}"' in conflict.json()["detail"]
    assert (shown(client)["done"], shown(client)["cannot_tell"]) == (1, 0)


def test_undo_brings_a_text_back_until_a_look_has_used_it(run, client):
    first = shown(client)["row"]
    client.post("/answer", json={"key": first["key"], "label": None})
    assert shown(client)["cannot_tell"] == 1
    assert client.post("/undo", json={"key": first["key"]}).json()["state"]["certify"]["row"] == first

    answer(session_of(run))
    assert client.post("/look").json()["result"]["good"]
    assert client.post("/undo", json={"key": first["key"]}).status_code == 409
    assert client.post("/look").json()["result"]["good"]
    assert json.loads((run / "metrics.json").read_text())["look"]["number"] == 1


def test_an_unknown_label_or_text_is_refused(client):
    given = right_answer(shown(client)["row"])

    assert 'no label "fod"' in client.post("/answer", json=given | {"label": "fod"}).json()["detail"]
    assert client.post("/answer", json=given | {"key": "0"}).status_code == 409
    assert client.post("/answer", json={"key": given["key"]}).status_code == 422
    assert shown(client)["done"] == 0


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "https://example.com"}, {"Origin": "null"}, {"Host": "example.com"}, {"Sec-Fetch-Site": "same-site"}],
    ids=str,
)
def test_other_origins_can_neither_read_nor_write(client, headers):
    given = right_answer(shown(client)["row"])
    replies = [client.get(path, headers=headers) for path in ("/", "/state", "/report")]
    replies += [client.post(path, json=given, headers=headers) for path in ("/answer", "/look", "/retrain")]

    assert {reply.status_code for reply in replies} == {403}
    assert shown(client)["done"] == 0


def test_a_disk_that_takes_no_more_and_then_a_kill_lose_no_answer(run):
    with served.process(run, command="label") as (server, url), httpx.Client(base_url=url, trust_env=False) as client:
        assert url.startswith("http://127.0.0.1:")
        for _ in range(3):
            client.post("/answer", json=right_answer(shown(client)["row"]))
        fourth = shown(client)["row"]

        usual = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
        refusal = client.post("/answer", json=right_answer(fourth))
        assert (refusal.status_code, "free space" in refusal.json()["detail"]) == (503, True)

        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, usual)
        assert shown(client)["row"] == fourth
        following = client.post("/answer", json=right_answer(fourth)).json()["state"]["certify"]

    assert session_of(run).state()["certify"] == following
    assert following["done"] == 4


def test_a_port_that_is_taken_gets_a_message(run):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(sr.StillroomError, match="another --port"):
        sr.label(run, port=taken.getsockname()[1])


@pytest.mark.slow
def test_a_failed_retraining_is_told_and_the_labels_stay(run):
    session = session_of(run)
    answer(session, 3, purpose="improve")
    (run / "labelling/table.parquet").unlink()
    session.retrain()
    assert "retraining" in session.state()
    served.until(lambda: not session.retraining.running)

    assert "table.parquet is missing" in session.state()["failure"]
    assert session.state()["improve"]["done"] == 3
