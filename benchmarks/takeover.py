"""Taking over from a logged LLM, beside BARGAIN; and the time that passing a call on adds.

    python benchmarks/takeover.py DATA RUNS [SET ...]
    python benchmarks/takeover.py --latency

Each set has the columns text,llm,label. The model learns from the column llm of the training split alone, and is
certified there. BARGAIN gets the same model's answers and confidences. It promises agreement on the very batch that it
is given, and pays for a sample of that batch, so it runs on the test rows, and its sample counts as calls.
"""

import argparse
import asyncio
import socket
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import stillroom as sr
from stillroom.inference.classifier import Engine

SETS = ("banking77_llm", "stance_llm")
AGREEMENT = 0.95
BARGAIN_SEEDS = 20
CALLS = 500


def bargain_is_local(predictions, confidence, answers, seed):
    from BARGAIN import BARGAIN_A, Oracle, Proxy

    class Student(Proxy):
        def proxy_func(self, row):
            return predictions[int(row)], confidence[int(row)]

    class Log(Oracle):
        def oracle_func(self, row, given):
            return given == answers[int(row)], answers[int(row)]

    cascade = BARGAIN_A(Student(False, 1), Log(False, 1), target=AGREEMENT, delta=0.1, verbose=False, seed=seed)
    return ~np.array(cascade.process(list(map(str, range(len(answers)))), return_oracle_usage=True)[1], bool)


def measure(data, run):
    train, test = (pl.read_csv(data / f"{split}.csv", infer_schema=False) for split in ("train", "test"))
    if not (run / "metrics.json").exists():
        sr.distill(train.select("text", "llm"), run, teacher_column="llm", min_agreement=AGREEMENT)
    predicted = sr.Classifier.from_pretrained(run).predict(test["text"].to_list())
    own, answers, truth = predicted["prediction"].to_numpy(), test["llm"].to_numpy(), test["label"].to_numpy()

    def figures(local):
        final = np.where(local, own, answers)
        return local.mean(), (final == answers).mean(), (final == truth).mean()

    confidence = predicted["confidence"].to_numpy()
    theirs = np.array([figures(bargain_is_local(own, confidence, answers, seed)) for seed in range(BARGAIN_SEEDS)])
    line = "  {}: {:.1%} local, {:.1%} agreement, {:.1%} right"
    print(
        f"{data.name}: the LLM is right on {(answers == truth).mean():.1%}, the student on {(own == truth).mean():.1%}"
    )
    print(line.format("stillroom", *figures(~predicted["abstain"].to_numpy())), end="; ")
    print(f"certified: {Engine(run / 'model').policy.certificate.certified}")
    print(
        line.format("BARGAIN", *theirs.mean(0)), f"; under 95% in {(theirs[:, 1] < AGREEMENT).sum()} of {len(theirs)}"
    )


def latency():
    """The upstream is a bare socket that answers at once, so the difference is the server's own time."""
    import openai

    body = b'{"choices": [{"index": 0, "message": {"role": "assistant", "content": "yes"}, "finish_reason": "stop"}]}'
    reply = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)

    async def answer(reader, writer):
        while head := await reader.readline():
            head = (head + await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            writer.write(reply)

    async def upstream(listener):
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=asyncio.run, args=[upstream(listener)], daemon=True).start()
    direct = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    with TemporaryDirectory() as folder:
        line = [
            sys.executable,
            "-m",
            "stillroom",
            "serve",
            "--fallback",
            direct,
            "--port",
            "0",
            "--log",
            f"{folder}/log.csv",
        ]
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
            passed = next(line for line in server.stderr if line.startswith("Serving")).split()[-1] + "/v1"
            clients = {url: openai.OpenAI(base_url=url, api_key="none") for url in (direct, passed)}
            seconds = {url: [] for url in clients}
            for _ in range(CALLS):
                for url, client in clients.items():
                    start = time.perf_counter()
                    client.chat.completions.create(model="m", messages=[{"role": "user", "content": "A text."}])
                    seconds[url].append(time.perf_counter() - start)
            server.terminate()
    print(
        "Median milliseconds: {:.2f} directly, {:.2f} passed on and logged.".format(
            *(1000 * statistics.median(each) for each in seconds.values())
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("runs", type=Path, nargs="?")
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--latency", action="store_true")
    arguments = parser.parse_args()
    if arguments.latency:
        latency()
        return
    for name in arguments.sets:
        measure(arguments.data / name, arguments.runs / name)


if __name__ == "__main__":
    main()
