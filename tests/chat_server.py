"""A mock of an OpenAI-compatible server, on loopback, that knows the toy task and can misbehave."""

import json
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import tiny


def probabilities(question):
    """What the mock believes: mostly the right topic, to a degree that depends on the wording."""
    random = np.random.default_rng(zlib.crc32(question.rpartition("\n\n")[2].encode()))
    return random.dirichlet([12 if set(words) & set(question.split()) else 1 for words in tiny.TOPICS.values()])


def completion(request, text=None, finish="stop"):
    believed, labels = probabilities(request["messages"][-1]["content"]), list(tiny.TOPICS)
    chosen = believed.argmax()
    if request.get("temperature", 1):
        chosen = np.random.default_rng(request.get("seed", 0)).choice(3, p=believed)

    firsts = [{"token": label.split()[0], "logprob": np.log(p)} for label, p in zip(labels, believed, strict=True)]
    steps = [firsts[chosen] | {"top_logprobs": firsts}]
    if " " in labels[chosen]:
        steps.append({"token": " weather", "logprob": 0.0, "top_logprobs": [{"token": " weather", "logprob": 0.0}]})
    message = {"role": "assistant", "content": labels[chosen] if text is None else text}
    logprobs = {"content": steps} if request.get("logprobs") else None
    return 200, {"choices": [{"index": 0, "message": message, "logprobs": logprobs, "finish_reason": finish}]}, {}


def topic_in(request):
    return tiny.topic_of(request["messages"][-1]["content"])


def worded(request, text):
    """A reply with this text, streamed if the request asks for that."""
    if not request.get("stream"):
        status, body, headers = completion(request | {"logprobs": False}, text)
        return status, body | {"usage": {"prompt_tokens": 30, "completion_tokens": 2}}, headers
    choices = [
        {"delta": {"content": text[:2]}},
        {"delta": {"content": text[2:]}},
        {"delta": {}, "finish_reason": "stop"},
    ]
    events = [*(json.dumps({"choices": [choice | {"index": 0}]}) for choice in choices), "[DONE]"]
    return 200, "".join(f"data: {event}\n\n" for event in events).encode(), {"Content-Type": "text/event-stream"}


def error(status, message, **headers):
    return status, {"error": {"message": message}}, headers


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.send(200, {"object": "list", "data": [{"id": name} for name in self.server.models]}, {})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.requests.append(request | {"key": self.headers["Authorization"], "at": time.monotonic()})
            self.server.paths.append(self.path)
            self.server.headers = self.headers
            number = len(self.server.requests)
        if answer := self.server.behave(request, number):  # Otherwise it hangs up.
            self.send(*answer)

    def send(self, status, body, headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(OSError):
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json", "Content-Length": len(content)} | headers).items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.models = f"http://127.0.0.1:{self.server_port}/v1", ["mock-model"]
        self.requests, self.lock = [], threading.Lock()
        self.paths, self.headers = [], {}
        self.behave = lambda request, number: completion(request)


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
