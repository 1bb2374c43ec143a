"""The server beside offline `predict` and a plain handler; or, with --overload, under far more than it can answer.

    python benchmarks/serving.py RUN TABLE [--overload SECONDS] [--earlier SOURCE RUN]

Each client sends one text, waits for its answer, and sends the next. The clients share this machine's cores. The plain
handler is FastAPI around sentence-transformers, with the run's own encoder and a linear layer.
"""

import argparse
import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl

import stillroom as sr

CLIENTS, SECONDS, ROUNDS = 32, 12, 3
CROWD, CROWD_TEXTS, CROWD_PAUSE = 400, 8, 0.25


def plain(run, port, threaded):
    import uvicorn
    from fastapi import FastAPI
    from sentence_transformers import SentenceTransformer

    model, app = SentenceTransformer(str(Path(run, "model")), device="cpu"), FastAPI()
    weights = np.random.default_rng(0).normal(size=(model.encode([""]).shape[1], 2))

    def classify(body: dict[str, list[str]]):
        return {"results": (model.encode(body["texts"]) @ weights).argmax(1).tolist()}

    async def one_at_a_time(body: dict[str, list[str]]):
        return classify(body)

    app.post("/v1/classify")(classify if threaded else one_at_a_time)
    uvicorn.run(app, port=port, log_level="warning")


@contextmanager
def running(*arguments, source=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    line = [sys.executable, *arguments, "--port", str(port)]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL, env=environment) as server:
        try:
            while (probe := socket.socket()).connect_ex(("127.0.0.1", port)) or probe.close():
                probe.close()
                assert server.poll() is None, "The server did not start."
                time.sleep(0.2)
            yield server, port
        finally:
            server.terminate()


async def load(port, texts, clients, seconds, size=1):
    """Each request's status and seconds. A request with no whole answer raises. Raw sockets spare the cores."""
    stream, replies, end = cycle(texts), [], time.perf_counter() + seconds

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (start := time.perf_counter()) < end:
            body = json.dumps({"texts": [next(stream) for _ in range(size)]}).encode()
            head = "POST /v1/classify HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: "
            writer.write(f"{head}{len(body)}\r\n\r\n".encode() + body)
            head = (await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 120)).lower()
            body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            replies.append((status := int(head[9:12]), time.perf_counter() - start))
            if status == 200:
                assert len(json.loads(body)["results"]) == size
            else:
                await asyncio.sleep(CROWD_PAUSE)
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return np.array(replies)


def milliseconds(seconds):
    return "p50 {:,.0f} ms, p99 {:,.0f} ms".format(*np.percentile(seconds, [50, 99]) * 1000)


def throughput(run, texts, earlier):
    model, rates, waits = sr.Classifier.from_pretrained(run), {"offline": []}, {}
    with (
        running("-m", "stillroom", "serve", run) as (_, ours),
        running(__file__, run, "-", "--plain", "def") as (_, threaded),
        running(__file__, run, "-", "--plain", "async") as (_, serial),
        running("-m", "stillroom", "serve", earlier[1], source=earlier[0]) if earlier else nullcontext() as older,
    ):
        ports = {"stillroom": ours, "plain, def": threaded, "plain, async def": serial}
        ports |= {"earlier version": older[1]} if older else {}
        for name, port in ports.items():
            print(f"{name}, one client: {milliseconds(asyncio.run(load(port, texts, 1, 3))[5:, 1])}")
        for _ in range(ROUNDS):
            start = time.perf_counter()
            model.predict(texts)
            rates["offline"].append(len(texts) / (time.perf_counter() - start))
            for name, port in ports.items():
                start, replies = time.perf_counter(), asyncio.run(load(port, texts, CLIENTS, SECONDS))
                rates.setdefault(name, []).append((replies[:, 0] == 200).sum() / (time.perf_counter() - start))
                waits.setdefault(name, []).extend(replies[:, 1])
    for name, each in rates.items():
        ratio = np.median(np.divide(rates["stillroom"], each))
        print(f"{name}: {np.median(each):.0f} rows a second; the server's are {ratio:.2f} of that.", end=" ")
        print(milliseconds(waits[name]) if name in waits else "")


async def overload(server, port, texts, seconds):
    crowd, megabytes = asyncio.create_task(load(port, texts, CROWD, seconds, CROWD_TEXTS)), []
    for _ in range(10):
        await asyncio.sleep(seconds / 10)
        megabytes.append(int(Path(f"/proc/{server.pid}/status").read_text().partition("VmRSS:")[2].split()[0]) // 1024)
    replies = await crowd
    print(f"Megabytes after each tenth: {megabytes}. Every one of {len(replies):,} requests got a whole answer.")
    for status, count in Counter(replies[:, 0]).items():
        print(f"{status:.0f}: {count:,}; {milliseconds(replies[replies[:, 0] == status, 1])}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("table")
    parser.add_argument("--overload", type=float, metavar="SECONDS")
    parser.add_argument("--earlier", nargs=2, metavar=("SOURCE", "RUN"), help="another version's src folder and model")
    parser.add_argument("--plain", help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.plain:
        return plain(arguments.run, arguments.port, arguments.plain == "def")

    texts = pl.read_csv(arguments.table)["text"].to_list()
    if not arguments.overload:
        return throughput(arguments.run, texts, arguments.earlier)
    with running("-m", "stillroom", "serve", arguments.run) as (server, port):
        return asyncio.run(overload(server, port, texts, arguments.overload))


if __name__ == "__main__":
    main()
