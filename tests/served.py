"""A real server on loopback, as a process or in a thread of this one."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
import uvicorn

from stillroom.inference.settings import ServeSettings
from stillroom.serving.app import application


@contextmanager
def process(model, *flags, command="serve", **environment):
    line = [sys.executable, "-m", "stillroom", command, *([model] if model else []), "--port", "0", *map(str, flags)]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=os.environ | environment) as server:
        try:
            announced = next(line for line in server.stderr if line.startswith(("Serving at ", "Label at ")))
            yield server, announced.split()[2]
        finally:
            server.kill()


def thread(engine, **settings):
    return running_app(application(engine, ServeSettings(**settings)))


@contextmanager
def running_app(app):
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = threading.Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        running.start()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            running.join()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
