import subprocess
import sys
import threading
import time
import traceback
import zlib
from email.utils import formatdate
from pathlib import Path

import numpy as np
import pytest
import tiny
from chat_server import completion, error, probabilities, serving

from stillroom import StillroomError
from stillroom.llm.chat import Chat
from stillroom.llm.settings import RemoteSettings
from stillroom.llm.wording import build_prompts
from stillroom.teachers.endpoint import EndpointEnsemble

TEXTS = tiny.table(20)["text"].to_list()
PROMPTS = build_prompts(list(tiny.TOPICS), [""] * 3, None, tiny.TEMPLATES)
BELIEFS = np.array([[probabilities(prompt.around(text)) for prompt in PROMPTS] for text in TEXTS])


def teacher(url, max_tokens=None, timeout=5.0):
    return EndpointEnsemble(Chat(url, timeout), "mock-model", list(tiny.TOPICS), PROMPTS, (), 4, max_tokens)


def ask(url, **options):
    return teacher(url, **options).ask(TEXTS, 3)[0]


def test_the_opinions_are_the_servers_probabilities_and_a_rerun_is_free(server):
    bill, first, again = teacher(server.url).bill(TEXTS, 3), ask(server.url), ask(server.url)

    np.testing.assert_allclose(np.exp(first.log_probs), BELIEFS, atol=1e-6)
    np.testing.assert_array_equal(first.log_probs, again.log_probs)
    assert bill.calls == len(server.requests) == 60
    assert {request["key"] for request in server.requests} == {"Bearer sk-not-to-be-seen"}
    assert teacher(server.url).bill(TEXTS, 3).calls == 0


def test_calls_overlap_up_to_the_limit(server):
    four = threading.Barrier(4, timeout=20)

    def behave(request, number):
        if 1 < number <= 5:
            four.wait()
        return completion(request)

    server.behave = behave
    ask(server.url, timeout=30)
    assert not four.broken


def unreliable(request, number):
    """Fails a third of the calls, in every way at once."""
    ways = [
        error(500, "oops"),
        error(503, "loading"),
        error(429, "slow down", Retry_After="0.01"),
        (200, b'{"choices": [{"mess', {}),
        (200, b"<html>Bad gateway</html>", {"Content-Type": "text/html"}),
        (200, {"choices": []}, {}),
        completion(request, "", "abort"),
        (200, {"error": {"message": "overloaded", "code": 503}}, {}),
        None,
    ]
    draw = zlib.crc32(str(number).encode())
    return ways[draw // 3 % len(ways)] if draw % 3 == 0 else completion(request)


def test_failing_calls_are_made_again_until_every_opinion_is_in(server):
    server.behave = unreliable

    np.testing.assert_allclose(np.exp(ask(server.url).log_probs), BELIEFS, atol=1e-6)
    assert len(server.requests) > 60


@pytest.mark.slow
def test_failing_calls_and_a_kill_midway_leave_the_opinions_of_a_clean_run(server, tmp_path, monkeypatch):
    midway = threading.Event()

    def behave(request, number):
        if number >= 45 and child.poll() is None:
            midway.set()
            child.wait()
        return unreliable(request, number)

    server.behave = behave
    paths = [str(Path(__file__).parent), str(Path(tiny.__file__).parent)]
    child = subprocess.Popen(
        [sys.executable, "-c", f"import sys; sys.path += {paths}; import test_endpoint as t; t.ask({server.url!r})"]
    )
    try:
        assert midway.wait(180)
    finally:
        child.kill()
        child.wait()
    left, resumed = teacher(server.url).bill(TEXTS, 3).calls, ask(server.url)

    monkeypatch.setenv("STILLROOM_CACHE", str(tmp_path / "clean"))
    server.behave = lambda request, number: completion(request)
    clean = ask(server.url)

    assert 15 < left < 45
    np.testing.assert_array_equal(resumed.log_probs, clean.log_probs)
    np.testing.assert_array_equal(resumed.weights, clean.weights)


@pytest.mark.parametrize("header", ["seconds", "milliseconds", "date"])
def test_nothing_is_sent_before_retry_after_has_passed(server, header):
    def behave(request, number):
        headers = {
            "seconds": {"Retry_After": 1},
            "milliseconds": {"retry_after_ms": 1000},
            "date": {"Retry_After": formatdate(time.time() + 2.1, usegmt=True)},
        }
        return error(429, "slow down", **headers[header]) if number == 1 else completion(request)

    server.behave = behave
    ask(server.url)
    assert server.requests[1]["at"] - server.requests[0]["at"] >= 1


@pytest.mark.parametrize(
    ("answer", "message", "calls"),
    [
        (error(401, "Incorrect API key provided: sk-not-to-be-seen"), "refused the key.*Set OPENAI_API_KEY", 1),
        (error(404, "model not found"), "Check --teacher-model", 1),
        (error(429, "insufficient_quota"), "out of credit", 1),
        (error(429, "later", Retry_After=7200), "pause of 2.0 h", 1),
        (error(429, "slow down"), "Lower --remote.concurrency", 12),
        (error(500, "echo: Bearer sk-not-to-be-seen"), "keeps failing", 15),
        ((200, {"choices": None}, {}), "malformed", 15),
    ],
)
def test_a_lasting_failure_ends_in_one_message_without_the_key(server, answer, message, calls):
    server.behave = lambda request, number: answer
    with pytest.raises(StillroomError, match=message) as caught:
        ask(server.url.replace("//", "//user:password@") if calls == 1 else server.url)

    shown = "".join(traceback.format_exception(caught.value, limit=0))
    assert "sk-not" not in shown
    assert "password" not in shown
    assert len(server.requests) == calls


def test_a_server_that_is_down_or_too_slow_is_named(server):
    with serving() as gone:
        pass
    with pytest.raises(StillroomError, match="cannot be reached"):
        ask(gone.url)

    server.behave = lambda request, number: time.sleep(0.5)
    with pytest.raises(StillroomError, match=r"Raise --remote\.timeout"):
        ask(server.url, timeout=0.02)


def test_answers_under_way_when_a_run_stops_are_kept(server):
    answered = []

    def behave(request, number):
        if number == 20:
            return error(429, "insufficient_quota")
        time.sleep(0.05 * (number > 15))
        answered.append(number)
        return completion(request)

    server.behave = behave
    with pytest.raises(StillroomError, match="answers so far are kept"):
        ask(server.url)
    assert teacher(server.url).bill(TEXTS, 3).cached == len(answered) < 40


def test_fields_that_a_server_objects_to_are_changed(server):
    def behave(request, number):
        if "max_tokens" in request:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if request["top_logprobs"] > 5:
            return error(400, "Requested sample logprobs of 20, which is greater than max allowed: 5")
        if "temperature" in request:
            return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
        return completion(request)

    server.behave = behave
    np.testing.assert_allclose(np.exp(ask(server.url).log_probs), BELIEFS, atol=1e-6)
    assert len(server.requests) == 63


@pytest.mark.parametrize("refuses", [False, True])
def test_a_server_without_log_probabilities_is_sampled_and_teaches_the_mean(server, refuses):
    def behave(request, number):
        if refuses and request.get("logprobs"):
            return error(403, "You are not allowed to request logprobs from this model")
        return completion(request | {"logprobs": False})

    server.behave = behave
    opinions = ask(server.url)

    assert np.abs(opinions.mean() - BELIEFS.mean(1)).mean() < 0.08
    assert opinions.mean().min() > 0
    assert np.isnan(opinions.epistemic()).all()
    assert len(server.requests) == 180 + (2 if refuses else 3)
    assert teacher(server.url).bill(TEXTS, 3).calls == 0


def test_replies_that_name_no_label_are_counted_and_left_out(server, capsys):
    def behave(request, number):
        question = request["messages"][-1]["content"]
        if TEXTS[1] in question and "Say" in question:
            return error(400, "The response was filtered")
        return completion(request, "I would not call it food.") if TEXTS[0] in question else completion(request)

    server.behave = behave
    opinions = ask(server.url)

    assert opinions.weights[:3].tolist() == [[0, 0, 0], [1, 1, 0], [1, 1, 1]]
    assert "4 of 60 replies named no label and are left out; 1 row got no answer" in capsys.readouterr().err


def test_a_model_that_is_cut_off_while_thinking_is_stopped_early_and_asked_again_with_room(server):
    def behave(request, number):
        return completion(request) if request["max_tokens"] > 100 else completion(request, "", "length")

    server.behave = behave
    with pytest.raises(StillroomError, match=r"cut off.*--remote\.max-tokens"):
        ask(server.url)

    assert len(server.requests) < 60
    assert ask(server.url, max_tokens=2000).weights.all()


def test_a_servers_only_model_needs_no_name(server):
    assert Chat(server.url, 5).only_model() == "mock-model"
    server.models = ["small", "large"]
    with pytest.raises(StillroomError, match=r"small, large.*--teacher-model"):
        Chat(server.url, 5).only_model()
    with pytest.raises(StillroomError, match="not a web address"):
        Chat("localhost:8080", 5)


def test_a_question_that_always_fails_is_left_out_and_a_server_that_refuses_everything_stops_the_run(server, capsys):
    def behave(request, number):
        return error(500, "bad UTF-8") if TEXTS[9] in request["messages"][-1]["content"] else completion(request)

    server.behave = behave
    for _ in range(2):
        assert ask(server.url).answered.tolist() == [row != 9 for row in range(20)]
        assert "bad UTF-8" in capsys.readouterr().err

    server.behave = lambda request, number: error(400, "Your balance is too low")
    with pytest.raises(StillroomError, match="balance is too low"):
        teacher(server.url).ask([*TEXTS, *tiny.table(20, seed=1)["text"]], 3)


def test_a_reply_that_echoes_the_key_is_quoted_without_it(server):
    server.behave = lambda request, number: completion(request, "Invalid key sk-not-to-be-seen")
    with pytest.raises(StillroomError, match=r"Invalid key \[the key\]"):
        ask(server.url)


def about(request, rows):
    return any(TEXTS[row] in request["messages"][-1]["content"] for row in rows)


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "The response was filtered"),
        error(403, "Your input was flagged by moderation"),
        (200, {"error": {"message": "filtered", "code": "content_filter"}}, {}),
        (200, {"choices": [{"index": 0, "finish_reason": "content_filter"}]}, {}),
    ],
)
def test_refused_rows_are_left_out_and_a_rerun_asks_nothing(server, refusal):
    server.behave = lambda request, number: refusal if about(request, range(0, 20, 2)) else completion(request)
    first = ask(server.url)
    calls = len(server.requests)

    assert first.answered.tolist() == ask(server.url).answered.tolist() == [row % 2 == 1 for row in range(20)]
    assert len(server.requests) == calls


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (error(400, "API key not valid"), "rejects every call .API key not valid"),
        (error(400, "Your credit balance is too low"), "out of credit"),
        (error(403, "Forbidden"), "refused the key"),
        ((200, {"error": {"message": "Invalid key", "code": 401}}, {}), "refused the key"),
    ],
)
def test_a_fault_of_the_account_stops_at_once_and_is_not_cached_as_a_refusal(server, answer, message):
    server.behave = lambda request, number: answer
    with pytest.raises(StillroomError, match=message):
        ask(server.url)

    assert len(server.requests) <= 2
    assert teacher(server.url).bill(TEXTS, 3).calls == 60


def test_it_slows_to_the_rate_that_the_server_allows(server):
    allowed = []

    def behave(request, number):
        with server.lock:
            if len(allowed) >= 20 and time.monotonic() - allowed[-20] < 0.6:
                return error(429, "slow down")
            allowed.append(time.monotonic())
        return completion(request)

    server.behave = behave
    assert ask(server.url).weights.all()
    assert len(allowed) == 60


@pytest.mark.parametrize("fault", ["none", "placeholders", "sentence"])
def test_each_paid_reply_is_used_though_it_has_no_usable_log_probabilities(server, fault):
    def behave(request, number):
        status, body, headers = completion(request)
        choice = body["choices"][0]
        if number % 2 and fault == "none":
            choice["logprobs"] = None
        elif number % 2 and fault == "sentence":
            choice["message"]["content"] = f"This text is about {choice['message']['content']}, I think."
        elif number % 2:
            step = choice["logprobs"]["content"][0]
            step["top_logprobs"] = [
                each | {"logprob": 0 if each["token"] == step["token"] else -9999} for each in step["top_logprobs"]
            ]
        return status, body, headers

    server.behave = behave
    opinions = ask(server.url)

    assert len(server.requests) == 60
    assert (opinions.log_probs.argmax(2) == BELIEFS.argmax(2)).all()
    assert np.isclose(np.exp(opinions.log_probs).max(2), 0.95).sum() == 30


def test_a_token_limit_that_is_too_low_for_the_server_is_raised(server):
    complaint = error(400, "Invalid 'max_tokens': integer below minimum value. Expected a value >= 16, but got 5.")
    server.behave = lambda request, number: complaint if request["max_tokens"] < 16 else completion(request)

    assert ask(server.url, max_tokens=5).weights.all()


@pytest.mark.parametrize("context", [150, 10**6])
def test_a_prompt_that_the_server_cuts_is_noticed(server, capsys, context):
    def behave(request, number):
        status, body, headers = completion(request)
        return (
            status,
            body | {"usage": {"prompt_tokens": min(len(request["messages"][0]["content"]) // 4, context)}},
            headers,
        )

    server.behave = behave
    teacher(server.url).ask([f"{text} {'and then ' * 5 * row}" for row, text in enumerate(TEXTS)], 1)
    assert ("probably cuts prompts" in capsys.readouterr().err) == (context == 150)


def test_a_query_further_fields_and_headers_reach_the_server(server, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "hidden-value")
    remote = RemoteSettings(body='{"reasoning_effort": "low"}', header="api-key: $OTHER_KEY")
    chat = Chat.of(f"{server.url}?api-version=2025-01-01", remote)
    chat.reply(chat.only_model(), [{"role": "user", "content": "soup"}], 20, None)

    assert server.paths == [f"/v1/{route}?api-version=2025-01-01" for route in ("models", "chat/completions")]
    assert (server.requests[0]["reasoning_effort"], server.headers["api-key"]) == ("low", "hidden-value")
    assert chat.redacted("It was hidden-value.") == "It was [the key]."
