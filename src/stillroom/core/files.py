"""Files and folders that appear whole or not at all."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from stillroom.core.errors import writing

DRAFT = ".stillroom-"
SCRATCH = ".parts-"


@contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Give a path beside `target` to write to, and rename it into place if the block finishes."""
    draft = target.with_name(f"{DRAFT}{os.getpid()}.{target.name}")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def remove_drafts(target: Path) -> None:
    """Delete what killed processes left beside `target`: their drafts of it, and the folders named after those."""
    draft = re.compile(rf"{re.escape(DRAFT)}(\d+)\.{re.escape(target.name)}({re.escape(SCRATCH)}\w+)?")
    with suppress(OSError):  # The writing that follows reports a folder that cannot be used.
        for path in target.parent.glob(f"{DRAFT}*"):
            found = draft.fullmatch(path.name)
            if not found or _is_another_live_process(int(found[1])):
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _is_another_live_process(number: int) -> bool:
    """Windows cannot be asked in this way, but there an open draft cannot be deleted anyway."""
    if number == os.getpid() or os.name != "posix":
        return False
    try:
        os.kill(number, 0)  # The signal 0 is not sent. It only asks whether the process exists.
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True


def scratch_folder(draft: Path) -> TemporaryDirectory[str]:
    """Give a folder beside a draft, for the parts that it is made of."""
    return TemporaryDirectory(prefix=draft.name + SCRATCH, dir=draft.parent)


@contextmanager
def atomic_folder(target: Path, outdated: tuple[str, ...] = ()) -> Iterator[Path]:
    """Give a folder beside `target` to fill, and swap it into place if the block finishes.

    Whatever the old folder holds under names that the new one lacks is carried over, so other people's files survive.
    Names that match a pattern in `outdated` are not.
    """
    draft = target.with_name(f".{target.name}.draft")
    old = target.with_name(f".{target.name}.old")
    with writing(target):
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            yield draft
            for weights in draft.glob("*.safetensors"):  # That library lets only the owner read what it writes.
                weights.chmod(draft.stat().st_mode & 0o666)
            if target.exists():
                _retire(old, target, outdated)  # Left by a kill just after an earlier swap.
                target.rename(old)
            draft.rename(target)
            _retire(old, target, outdated)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _retire(old: Path, into: Path, outdated: tuple[str, ...]) -> None:
    if not old.exists():
        return
    for entry in old.iterdir():
        if not (into / entry.name).exists() and not any(map(entry.match, outdated)):
            entry.rename(into / entry.name)
    shutil.rmtree(old)
