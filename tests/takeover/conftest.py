import json

import pytest
import tiny
from chat_server import topic_in, worded

import stillroom as sr
from stillroom.llm.conversation import split_call
from stillroom.llm.log import CallLog


def call_for(text, **fields):
    """This is the call that the user's program makes."""
    messages = [{"role": "system", "content": "Name the topic."}, {"role": "user", "content": f"Text: {text}\nTopic?"}]
    return {"model": "mock-model", "messages": messages, "temperature": 0} | fields


def reply_for(label):
    return json.dumps({"topic": label})


@pytest.fixture
def call():
    return call_for


@pytest.fixture
def llm(server):
    """It answers rightly, in JSON."""
    server.behave = lambda request, number: worded(request, reply_for(topic_in(request)))
    return server


@pytest.fixture(scope="session")
def logged_run(shared, encoder):
    """A run that was distilled from a log, with no flag. The log is beside it, and holds some other calls too."""

    def build(folder):
        log = CallLog(folder / "log.csv")
        for text, label in tiny.table(700).rows():
            log.add(*split_call(call_for(text)), reply_for(label), random=True)
        log.add(*split_call({"model": "mock-model", "messages": [{"role": "user", "content": "Hi"}]}), "Hello", True)
        sr.distill(log.path, folder / "run", student=encoder, training={"learning_rate": 5e-3, "epochs": 4})

    return shared("logged", build) / "run"
