"""Models by name: a local folder, or an id on the Hugging Face Hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stillroom.core.errors import StillroomError, first_line, writing
from stillroom.core.hashing import fingerprint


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
        else:
            remedy = "Give a model folder or a Hugging Face id; check the spelling, the network and `hf auth login`."
        raise StillroomError(f'Cannot load the model "{name}": {cause}. {remedy}') from error


def folder(model: str | Path, needed: list[str]) -> Path:
    """A path as it is. Of a Hub id, the files that match `needed` are downloaded, or found in the cache."""
    path = Path(model).expanduser()
    if not (isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model)) or path.parent.exists():
        return path
    from huggingface_hub import snapshot_download

    try:
        with loading(model):
            return Path(snapshot_download(model, allow_patterns=needed))
    except StillroomError as error:
        raise StillroomError(f"There is no folder {model}, so it was looked for on the Hub. {error}") from error


def revision(name: str) -> str:
    """Something that changes when the weights behind `name` do. The model's configuration must have been loaded."""
    if Path(name).is_dir():
        files = sorted(file for file in Path(name).iterdir() if file.is_file())
        return fingerprint([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    return f"{name}@{commit(name)}"


def commit(name: str) -> str | None:
    """Give the commit of the Hub model `name`, or None for a folder. Its configuration must have been loaded."""
    if Path(name).is_dir():
        return None
    from huggingface_hub import try_to_load_from_cache

    return Path(str(try_to_load_from_cache(name, "config.json"))).parent.name


def download_bytes(name: str) -> int | None:
    """The size of the weights still to be downloaded, or None if the Hub does not say."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    weights = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
    if Path(name).is_dir() or any(isinstance(try_to_load_from_cache(name, file), str) for file in weights):
        return 0
    try:
        return get_hf_file_metadata(hf_hub_url(name, weights[0])).size
    except OSError:
        return None
