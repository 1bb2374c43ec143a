import json
import shutil

import pytest

from stillroom.core.errors import StillroomError
from stillroom.core.run_folder import METRICS, MODEL, REPORT, RunFolder


def test_checking_creates_nothing(tmp_path):
    RunFolder(tmp_path / "run").check(ours=False)
    assert not list(tmp_path.iterdir())


def test_a_file_is_refused(tmp_path):
    (tmp_path / "run").touch()
    with pytest.raises(StillroomError, match="is a file"):
        RunFolder(tmp_path / "run").check(ours=True)
    with pytest.raises(StillroomError, match="Cannot write"):
        RunFolder(tmp_path / "run" / "inner").claim()


@pytest.mark.parametrize("name", [MODEL, REPORT, METRICS])
def test_results_are_replaced_only_if_they_are_ours(tmp_path, name):
    (tmp_path / name).touch()
    RunFolder(tmp_path).check(ours=True)
    with pytest.raises(StillroomError, match=f"already holds {name}, which a run would replace"):
        RunFolder(tmp_path).check(ours=False)


def test_a_full_disk_is_refused_with_the_callers_remedy(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=2_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    RunFolder(tmp_path).require_space(2_000_000)
    with pytest.raises(StillroomError, match=r"2 MB free, and the run needs 5 MB\..*elsewhere\. Use less\.$"):
        RunFolder(tmp_path).require_space(5_000_000, "Use less.")


def test_finishing_leaves_the_results_and_no_checkpoints(tmp_path):
    folder = RunFolder(tmp_path / "run")
    folder.claim()
    assert folder.work.is_dir()

    folder.finish({"label": "é"}, "<p>é</p>")
    assert {path.name for path in folder.path.iterdir()} == {REPORT, METRICS}
    assert json.loads((folder.path / METRICS).read_bytes()) == {"label": "é"}
