import os
from contextlib import contextmanager

os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # As the command line does. It must precede torch.

import pytest
import shared_traces
import torch
from filelock import FileLock
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # It must precede Triton, which torch's exporter imports.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def answer_cache(shared):
    """It is shared like the trained fixtures, so that every process finds the answers that those were taught."""
    os.environ["STILLROOM_CACHE"] = str(shared("answers", lambda folder: None))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STILLROOM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def stopped_after(monkeypatch):
    """Give a context in which a training must be cut off, after so many steps."""
    from stillroom.modeling import training

    @contextmanager
    def context(steps):
        step = training._step
        calls = iter(range(steps))
        with monkeypatch.context() as patch:
            patch.setattr(training, "_step", lambda *arguments: (next(calls), step(*arguments)))
            with pytest.raises(StopIteration):
                yield

    return context


@pytest.fixture
def float32(monkeypatch):
    """For a test whose margin is too fine for a processor that computes in bfloat16."""
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id):
    """Give a function that gives the folder `name`, filled by `build` once for all of pytest's processes."""
    root = tmp_path_factory.getbasetemp()
    root = root if worker_id == "master" else root.parent

    def folder(name, build):
        done = root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                (root / name).mkdir(exist_ok=True)
                build(root / name)
                done.touch()
        return root / name

    return folder


@pytest.fixture(scope="session", autouse=True)
def traces_are_shared(shared):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.onnx, "export", shared_traces.exporter(shared))
        yield


@pytest.fixture(autouse=True)
def slow_tests_trace_afresh(request, monkeypatch):
    if request.node.get_closest_marker("slow"):
        monkeypatch.setattr(torch.onnx, "export", shared_traces.EXPORT)


@pytest.fixture(scope="session")
def encoder(shared):
    import tiny

    return str(shared("encoder", lambda folder: tiny.saved(folder, tiny.model("bert"), tiny.tokenizer())))


@pytest.fixture(scope="session")
def teacher(shared):
    import tiny

    return str(shared("teacher", lambda folder: tiny.saved(folder, *tiny.knowing_teacher())))


@pytest.fixture(scope="session")
def entailment(shared):
    import tiny

    return str(shared("entailment", lambda folder: tiny.saved(folder, *tiny.entailment_model())))


@pytest.fixture(scope="session")
def toy_settings(encoder, teacher):
    import tiny

    return {
        "labels": list(tiny.TOPICS),
        "student": encoder,
        "teacher_model": teacher,
        "prompts": {"templates": tiny.TEMPLATES},
        "training": {"learning_rate": 5e-3, "epochs": 4},
    }


@pytest.fixture(scope="session")
def toy_run(shared, toy_settings):
    """A run folder, distilled with no labels. Tests that change it must copy it."""
    import tiny

    import stillroom as sr

    return (
        shared("toy", lambda folder: sr.distill(tiny.table(tiny.TOY_ROWS, labelled=0), folder / "run", **toy_settings))
        / "run"
    )


@pytest.fixture(scope="session")
def several_run(shared, encoder):
    """A run with several labels a row. Only the first 700 of its 1,400 rows have them, so it keeps a pool."""
    import polars as pl
    import tiny

    import stillroom as sr

    def build(folder):
        table = tiny.mixed_table(1400).with_columns(labels=pl.when(pl.int_range(1400) < 700).then("labels"))
        training = {"learning_rate": 5e-3, "epochs": 12}
        sr.distill(table, folder / "run", multi_label=True, teacher="labels", student=encoder, training=training)

    return shared("several", build) / "run"


@pytest.fixture(scope="session")
def marked_run(shared, encoder):
    """A run whose labels, texts and columns are full of markup. Its rows are beside it, in marked.csv."""
    import tiny

    import stillroom as sr

    def build(folder):
        tiny.marked_table(400).write_csv(table := folder / "marked.csv")
        training = {"learning_rate": 5e-3, "epochs": 4}
        sr.distill(table, folder / "run", text_column=tiny.MARKED_COLUMNS, student=encoder, training=training)

    return shared("marked", build) / "run"


@pytest.fixture
def command(capsys):
    """Run the command line, and give its exit status, standard output and standard error."""
    from stillroom.cli import main

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run


@pytest.fixture
def server(empty_cache, monkeypatch):
    """A mock chat server. The pauses between attempts are made short."""
    import chat_server

    from stillroom.llm import chat

    monkeypatch.setattr(chat, "FIRST_PAUSE", 1e-4)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-to-be-seen")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with chat_server.serving() as running:
        yield running
