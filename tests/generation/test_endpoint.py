"""`generate --endpoint`, against a mock that may send anything."""

import json
import math

import polars as pl
import pydantic
import pytest
from chat_server import error, worded

import stillroom as sr


class Order(pydantic.BaseModel):
    name: str
    count: int | None


GOOD = '{"count": 3.0, "name": "Ann"}'
TEXT = "Ann wants three hats"


def extract(server, *replies, **settings):
    server.behave = lambda request, number: worded(request, replies[min(number, len(replies)) - 1])
    return sr.generate("mock-model", Order, texts=[TEXT], endpoint=server.url, **settings)[0]


def test_the_server_gets_the_schema_and_its_reply_is_grounded_here(server):
    sample = extract(
        server,
        f"```json\n{GOOD}\n```",
        grounded=True,
        system="Be exact.",
        examples=[("Bo", Order(name="Bo", count=None))],
    )
    (request,) = server.requests

    assert (sample.value, sample.spans) == (Order(name="Ann", count=3), {"/name": (0, 3), "/count": (10, 15)})
    assert request["response_format"]["json_schema"]["strict"]
    assert list(request["response_format"]["json_schema"]["schema"]["properties"]) == ["name", "count"]
    assert [turn["role"] for turn in request["messages"]] == ["system", "user", "assistant", "user"]


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("Sure!", "the reply is not JSON"),
        ('{"name": "Ann", "count": NaN}', "the reply breaks the schema at /count"),
        ('{"name": "Ann", "count": "3"}', "the reply breaks the schema at /count"),
        ('{"name": "Ann", "count": 3, "hats": 1}', "the reply breaks the schema at /hats"),
        ('{"name": "Anna", "count": 3}', "the text does not hold the value at /name"),
        ('{"name": "An", "count": 3}', "the text does not hold the value at /name"),
        ('{"name": "Ann", "count": 4}', "the text does not hold the value at /count"),
    ],
)
def test_a_faulty_reply_is_asked_for_again_and_in_the_end_gives_a_reason(server, reply, fault):
    hopeless = extract(server, reply, grounded=True)
    assert (hopeless.value, len(server.requests)) == (None, 3)
    assert fault in hopeless.reason
    assert fault in server.requests[1]["messages"][-1]["content"]

    server.requests.clear()
    assert extract(server, reply, GOOD, grounded=True).value == Order(name="Ann", count=3)


def test_the_confidence_is_that_of_a_values_own_tokens(server):
    tokens = {'{"name": "': -5.0, "Ann": -0.1, '", "': 0.0, 'count": ': -3.0, "3": -0.7, "}": -2.0}
    steps = [
        {"token": token, "logprob": value, "top_logprobs": [{"token": token, "logprob": value}]}
        for token, value in tokens.items()
    ]
    steps[0]["logprob"] = 0.0

    def behave(request, number):
        status, body, headers = worded(request, "".join(tokens))
        body["choices"][0]["logprobs"] = {"content": steps}
        return status, body, headers

    server.behave = behave
    (sample,) = sr.generate("mock-model", Order, texts=[TEXT], endpoint=server.url)

    assert sample.confidence == pytest.approx({"name": math.exp(-0.1), "count": math.exp(-0.7)})


def test_a_server_without_log_probabilities_gives_no_confidence(server):
    server.behave = lambda request, number: (
        error(400, "logprobs are not supported") if "logprobs" in request else worded(request, GOOD)
    )
    (sample,) = sr.generate("mock-model", Order, texts=[TEXT], endpoint=server.url)

    assert (sample.value.count, sample.confidence) == (3, None)


def test_a_refused_row_costs_only_itself_and_a_stopped_run_pays_for_no_row_twice(server, command, tmp_path):
    texts = [f"Ann wants {number} hats" for number in range(12)]
    pl.DataFrame({"body": texts}).write_csv(tmp_path / "mail.csv")
    (tmp_path / "schema.json").write_text(json.dumps(Order.model_json_schema()))
    flags = [
        "--schema",
        tmp_path / "schema.json",
        "--endpoint",
        server.url,
        "--grounded",
        "--flat",
        "--remote.concurrency",
        1,
    ]
    answered = []

    def behave(request, number, stops_at=None):
        words = request["messages"][-1]["content"].split()
        if words[2] == stops_at:
            return error(401, "The key has expired.")
        if words[2] == "2":
            return error(400, "The content filter objects.")
        answered.append(words[2])
        return worded(request, json.dumps({"name": "Ann", "count": int(words[2]) if words[2].isdigit() else 0}))

    server.behave = lambda request, number: behave(request, number, stops_at="8")
    assert command("generate", "mock-model", tmp_path / "mail.csv", *flags, "--out", tmp_path / "out.csv")[0] == 2
    server.behave = behave
    assert command("generate", "mock-model", tmp_path / "mail.csv", *flags, "--out", tmp_path / "out.csv")[0] == 0
    table = pl.read_csv(tmp_path / "out.csv")

    assert table["count"].to_list() == [0, 1, None, *range(3, 12)]
    assert "content filter" in table["reason"][2]
    assert [answered.count(str(number)) for number in (0, 1, 7, 8)] == [1] * 4


def test_a_valid_reply_is_taken_whatever_the_order_of_its_keys_and_the_length_of_its_numbers(server):
    first = pydantic.create_model("First", x=float, y=float)
    second = pydantic.create_model("Second", y=float, x=float)
    both = pydantic.create_model("Both", a=first, b=list[second])
    value = {"b": [{"x": 0.30000000000000004, "y": 6.02e23}], "a": {"y": 1, "x": 2}}
    server.behave = lambda request, number: worded(request, json.dumps(value))

    assert sr.generate("mock-model", both, texts=[TEXT, math.nan], endpoint=server.url)[0].value == both(**value)
    assert len(server.requests) == 1
