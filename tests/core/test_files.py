import errno

import pytest

from stillroom import StillroomError
from stillroom.core.files import atomic_folder


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def fill(target, failure=None, **files):
    with atomic_folder(target) as draft:
        for name, text in files.items():
            (draft / name).write_text(text)
        if failure:
            raise failure


def test_a_replaced_folder_keeps_other_peoples_files(tmp_path):
    fill(tmp_path / "model", weights="old")
    (tmp_path / "model" / "notes").write_text("mine")
    fill(tmp_path / "model", weights="new")

    assert contents(tmp_path / "model") == {"weights": "new", "notes": "mine"}
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    "failure",
    [OSError(errno.ENOSPC, "No space left on device"), Exception("I/O error: No space left on device (os error 28)")],
)
def test_a_full_disk_gives_one_message_and_leaves_the_old_folder(tmp_path, failure):
    fill(tmp_path / "model", weights="old")
    with pytest.raises(StillroomError, match=r"No space left.*Free some space"):
        fill(tmp_path / "model", failure, weights="new")

    assert contents(tmp_path / "model") == {"weights": "old"}
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_kill_between_the_two_renames_loses_nothing(tmp_path):
    fill(tmp_path / ".model.old", weights="old", notes="mine")
    fill(tmp_path / "model", weights="new")

    assert contents(tmp_path / "model") == {"weights": "new", "notes": "mine"}
