"""Models by name: a local folder, or an id on the Hugging Face Hub, which `NAME@revision` pins."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stillroom.core.errors import StillroomError, first_line, writing
from stillroom.core.hashing import fingerprint

PINNED = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)@(\S+)")


def split(name: str) -> tuple[str, str | None]:
    """Give the folder or Hub id in `name`, and the branch, tag or commit that it is pinned to, if any."""
    pinned = PINNED.fullmatch(name)
    if pinned is None or Path(name).is_dir():
        return name, None
    if Path(pinned[1]).is_dir():
        raise StillroomError(
            f"There is no folder {name}, and the folder {pinned[1]} has no revisions. Leave out @{pinned[2]}, which"
            " pins only a model on the Hub."
        )
    return pinned[1], pinned[2]


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn a failure to find, download or read the model `name` into one message."""
    try:
        yield
    except StillroomError:
        raise
    except Exception as error:  # The Hub, its HTTP client and each file format raise unrelated types.
        if getattr(error, "errno", None) is not None and not isinstance(error, FileNotFoundError):
            with writing(f"the download of {name}"):
                raise
        cause = first_line(error)
        if "trust_remote_code" in str(error):
            remedy = "It runs code of its own; if you trust that code, pass --trust-remote-code."
        elif pinned := split(name)[1]:
            remedy = f'Check that the model has a branch, tag or commit "{pinned}", the network and `hf auth login`.'
        else:
            remedy = "Give a model folder or a Hugging Face id; check the spelling, the network and `hf auth login`."
        raise StillroomError(f'Cannot load the model "{name}": {cause}. {remedy}') from error


def folder(model: str | Path, needed: list[str]) -> Path:
    """A path as it is. Of a Hub id, the files that match `needed` are downloaded, or found in the cache."""
    path = Path(model).expanduser()
    if not isinstance(model, str):
        return path
    repository, pinned = split(model)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository) or Path(repository).parent.exists():
        return path
    from huggingface_hub import snapshot_download

    try:
        with loading(model):
            return Path(snapshot_download(repository, revision=pinned, allow_patterns=needed))
    except StillroomError as error:
        raise StillroomError(f"There is no folder {model}, so it was looked for on the Hub. {error}") from error


def optional_file(name: str, file: str) -> Path | None:
    """Give a file of the model `name`, or None if it has none. Without the Hub, only the cached files count."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, RepositoryNotFoundError

    repository, pinned = split(name)
    cached = try_to_load_from_cache(repository, file, revision=pinned)
    if cached is not None:  # The cache also records which files a commit lacks.
        return Path(cached) if isinstance(cached, str) else None
    with loading(name):
        try:
            return Path(hf_hub_download(repository, file, revision=pinned))
        except (EntryNotFoundError, RepositoryNotFoundError):  # A cached private model loads without a login.
            return None


def revision(name: str) -> str:
    """Something that changes when the weights behind `name` do. The model's configuration must have been loaded."""
    if Path(name).is_dir():
        files = sorted(file for file in Path(name).iterdir() if file.is_file())
        return fingerprint([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    return f"{split(name)[0]}@{commit(name) or ''}"


def commit(name: str) -> str | None:
    """Give the commit of the Hub model `name`, or None for a folder. Its configuration must have been loaded."""
    if Path(name).is_dir():
        return None
    from huggingface_hub import try_to_load_from_cache

    repository, pinned = split(name)
    config = try_to_load_from_cache(repository, "config.json", revision=pinned)
    return Path(config).parent.name if isinstance(config, str) else None


def download_bytes(name: str) -> int | None:
    """The size of the weights still to be downloaded, or None if the Hub does not say."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    if Path(name).is_dir():
        return 0
    repository, pinned = split(name)
    weights = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
    if any(isinstance(try_to_load_from_cache(repository, file, revision=pinned), str) for file in weights):
        return 0
    try:
        return get_hf_file_metadata(hf_hub_url(repository, weights[0], revision=pinned)).size
    except OSError:
        return None
