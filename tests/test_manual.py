"""The tutorial's commands run, and what the README and the Dockerfile name is in the repository."""

import json
import re
import shlex
import tomllib
from contextlib import ExitStack
from pathlib import Path

import httpx
import polars as pl
import served
import tiny

ROOT = Path(__file__).parents[1]


def test_the_tutorial_leads_to_a_certified_model_that_is_served(command, toy_settings, tmp_path, monkeypatch):
    """The toy task takes the place of the example messages, and tiny models that of the defaults."""
    monkeypatch.chdir(tmp_path)
    Path("examples").mkdir()
    for name, table in {
        "support_messages": tiny.table(1100, labelled=800),
        "new_messages": tiny.table(12, seed=1),
    }.items():
        table.select(id=pl.int_range(pl.len()), message="text", topic="label").write_csv(f"examples/{name}.csv")
    models = ["--student", toy_settings["student"], "--teacher-model", toy_settings["teacher_model"]]
    models += [f"--prompts.templates={template}" for template in tiny.TEMPLATES]
    models += ["--training.learning-rate", 0.005, "--training.epochs", 4]

    page = (ROOT / "docs" / "tutorial.md").read_text().replace("\\\n", " ")
    done = []
    url = None
    with ExitStack() as servers:
        for program, *arguments in map(shlex.split, re.findall(r"(?m)^\$ ((?:stillroom|curl) .*)", page)):
            if program == "curl":
                reply = httpx.post(url + "/v1/classify", json=json.loads(arguments[-1]), trust_env=False)
                assert reply.json()["results"][0]["prediction"] in tiny.TOPICS
            elif arguments[0] == "serve":
                url = servers.enter_context(served.process(*arguments[1:]))[1]
            else:
                status, _, said = command(*arguments, *(models if arguments[0] == "distill" else ()))
                assert status == 0, said
            done.append(arguments[0] if program == "stillroom" else program)

    assert done == ["distill", "distill", "certify", "predict", "export", "serve", "curl"]
    certificate = json.loads(Path("support-small/stillroom.json").read_bytes())["certificate"]
    assert (certificate["certified"], certificate["against"]) == (True, "labels")


def test_every_file_that_the_readme_names_is_shipped():
    readme = (ROOT / "README.md").read_text()
    named = set(re.findall(r"[\w./-]*\w\.(?:csv|jsonl?|txt|toml|xlsx|parquet|png|md|py|html)\b", readme))
    written = set(re.findall(r"--(?:out|log) (\S+)", readme))
    inputs = {name for name in named if name not in written and name.split("/")[0] not in written}
    assert inputs
    assert {name for name in inputs if not (ROOT / name).is_file()} == set()


def test_the_small_distribution_needs_a_part_of_what_the_whole_one_does():
    whole, small = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"] for folder in (".", "runtime")
    )
    assert set(small["dependencies"]) < set(whole["dependencies"])
    assert (small["requires-python"], small["scripts"]) == (whole["requires-python"], whole["scripts"])


def test_the_dockerfile_copies_files_that_exist():
    copied = [
        name
        for line in re.findall(r"(?m)^COPY (?!--from)(.*) \S+$", (ROOT / "Dockerfile").read_text())
        for name in line.split()
    ]
    assert copied
    assert all((ROOT / name).exists() for name in copied)
