"""On a local cluster, which stays on loopback."""

import os
import signal
import socket
import subprocess
import sys
from functools import partial

import numpy as np
import polars as pl
import pytest
import tiny
from polars.testing import assert_frame_equal

import stillroom as sr
from stillroom.core import cluster
from stillroom.inference import streaming
from stillroom.llm.wording import build_prompts
from stillroom.modeling.placement import Placement
from stillroom.modeling.pretrained import Pretrained
from stillroom.teachers.linearised import LinearisedEnsemble
from stillroom.teachers.local import LocalEnsemble

pytestmark = pytest.mark.slow
assert_same = partial(assert_frame_equal, abs_tol=1e-5)


@pytest.fixture(scope="module", autouse=True)
def ray(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Without one, Ray asks the clouds' metadata addresses.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.delenv("RAY_ADDRESS", raising=False)
        running = cluster.connect()
        assert running.util.get_node_ip_address() == "127.0.0.1"
        yield running
        running.shutdown()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 30)
    table = tiny.table(1200, seed=2).with_row_index("id")
    for number, part in enumerate(table.iter_slices(100)):
        part.write_parquet(f"table/part-{number}.parquet", mkdir=True)
    return table


def test_a_worker_killed_midway_leaves_no_row_missing_or_doubled(command, folder, toy_run, tmp_path, monkeypatch):
    scorer, victim, killed = streaming._scorer, folder["text"][600], tmp_path / "killed"

    def mortal(*arguments):
        score = scorer(*arguments)

        def scored(texts):
            if texts[0] == victim and not killed.exists():
                killed.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return score(texts)

        return scored

    monkeypatch.setattr(streaming, "_scorer", mortal)
    assert command("predict", toy_run, "table", "--probabilities", "--out", "alone.parquet")[0] == 0
    assert command("predict", toy_run, "table", "--probabilities", "--out", "spread.parquet", "--ray")[0] == 0

    assert int(killed.read_text()) != os.getpid()
    assert pl.read_parquet("spread.parquet").select(folder.columns).equals(folder)
    assert_same(pl.read_parquet("spread.parquet"), pl.read_parquet("alone.parquet"))


def test_another_process_joins_the_cluster_at_ray_address(ray, command, folder, toy_run):
    environment = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    line = [sys.executable, "-m", "stillroom", "predict", toy_run, "table", "--ray", "--json"]
    done = subprocess.run(line, capture_output=True, env=environment, check=True)

    assert_same(pl.read_ndjson(done.stdout), pl.read_ndjson(command("predict", toy_run, "table", "--json")[1].encode()))
    assert len(ray._private.state.jobs()) > 1


def test_a_users_error_on_a_worker_keeps_its_message_and_a_bug_gets_one():
    def make():
        def apply(item):
            if item == 1:
                raise sr.StillroomError("Mend it.")
            return 1 / item

        return apply

    with pytest.raises(sr.StillroomError, match=r"^Mend it\.$"):
        list(cluster.Workers(make).map([2, 1]))
    with pytest.raises(sr.StillroomError, match=r"^A Ray task failed: .*division by zero"):
        list(cluster.Workers(make).map([2, 0]))


def test_the_prompt_teacher_answers_alike_and_is_never_loaded_here(teacher, tmp_path, monkeypatch):
    names, texts = list(tiny.TOPICS), tiny.table(300, seed=3)["text"].to_list()
    prompts = build_prompts(names, [""] * 3, None, tiny.TEMPLATES)

    monkeypatch.setenv("STILLROOM_CACHE", str(tmp_path / "alone"))
    alone = LocalEnsemble(Pretrained.open(teacher), Placement.choose("cpu", ray=False), names, prompts).ask(texts, 2)[0]
    monkeypatch.setenv("STILLROOM_CACHE", str(tmp_path / "spread"))
    monkeypatch.setattr(Pretrained, "load", None)
    spread = LocalEnsemble(Pretrained.open(teacher), Placement.choose("cpu", ray=True), names, prompts)

    np.testing.assert_allclose(spread.ask(texts, 2)[0].log_probs, alone.log_probs, atol=1e-5)
    assert spread.unanswered(texts, 2) == 0


def test_distill_gives_the_laplace_teachers_work_to_the_cluster(encoder, tmp_path, monkeypatch):
    class EnoughError(Exception):
        pass

    def ask_and_stop(self, texts):
        said.append((self.placement.worker_device, ask(self, texts)[0].log_probs))
        raise EnoughError

    ask, said = LinearisedEnsemble.ask, []
    monkeypatch.setattr(LinearisedEnsemble, "ask", ask_and_stop)
    for spread in False, True:
        with pytest.raises(EnoughError):
            sr.distill(tiny.table(150), tmp_path / str(spread), student=encoder, training={"epochs": 2}, ray=spread)

    assert [device for device, _ in said] == [None, "auto"]
    np.testing.assert_allclose(said[1][1], said[0][1], atol=1e-4)


@pytest.mark.parametrize("settings", [{"teacher": "labels"}, {"endpoint": "http://127.0.0.1:9/v1"}])
def test_a_teacher_with_no_work_to_spread_refuses_ray(settings, tmp_path):
    with pytest.raises(sr.StillroomError, match="--ray"):
        sr.distill(tiny.table(20), tmp_path, ray=True, **settings)


def test_an_address_where_nothing_listens_is_refused_at_once(folder, toy_run):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        environment = os.environ | {"RAY_ADDRESS": f"127.0.0.1:{silent.getsockname()[1]}"}
        line = [sys.executable, "-m", "stillroom", "predict", toy_run, "table", "--ray"]
        done = subprocess.run(line, capture_output=True, text=True, env=environment)

    assert (done.returncode, done.stderr.startswith("Error: Cannot reach Ray at 127.0.0.1:")) == (2, True)
