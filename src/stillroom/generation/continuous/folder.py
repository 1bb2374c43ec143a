"""A continuous model on disk: this package's own folder, or PLAID's released checkpoint."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_folder
from stillroom.core.run_folder import MODEL
from stillroom.core.stored import Versioned, checking
from stillroom.generation.continuous import plaid
from stillroom.generation.continuous.network import Denoiser, Shape

FORMAT = 1
MANIFEST = "diffusion.json"
WEIGHTS = "diffusion.safetensors"
TOKENIZER = "tokenizer.json"


class _Manifest(Versioned):
    shape: Shape


def locate(name: str) -> Path | None:
    """The folder of a continuous model, if `name` is one or is the run that made it."""
    root = Path(name).expanduser()
    found = [folder for folder in (root, root / MODEL) if (folder / MANIFEST).is_file()]
    return found[0] if found else root if plaid.is_checkpoint(root) else None


def save(network: Denoiser, tokenizer: Tokenizer, folder: Path) -> None:
    with atomic_folder(folder) as draft:
        (draft / MANIFEST).write_text(json.dumps({"format": FORMAT, "shape": asdict(network.shape)}, indent=2) + "\n")
        tokenizer.save(str(draft / TOKENIZER))
        save_file(network.state_dict(), draft / WEIGHTS)


def load(folder: Path) -> tuple[Denoiser, transformers.PreTrainedTokenizerFast]:
    with hub.loading(str(folder)):
        shape, weights = _read(folder) if (folder / MANIFEST).is_file() else plaid.read(folder)
        with torch.device("meta"):
            network = Denoiser(shape)
        network.load_state_dict(weights, assign=True)

        if not (folder / TOKENIZER).is_file():
            raise StillroomError(
                f"{folder} has no {TOKENIZER}. For PLAID's weights, copy misc/owt2_tokenizer.json from its source to"
                f" {folder / TOKENIZER}."
            )
        core = Tokenizer.from_file(str(folder / TOKENIZER))
        end = next(token.content for token in core.get_added_tokens_decoder().values() if token.special)
        return network.eval(), transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=end)


def _read(folder: Path) -> tuple[Shape, dict[str, torch.Tensor]]:
    path = folder / MANIFEST
    contents = path.read_bytes()
    with checking(path):
        version = Versioned.model_validate_json(contents).format
    if version > FORMAT:
        raise StillroomError(f"{folder} has format {version}, from a later release. Upgrade stillroom.")
    with checking(path):
        shape = _Manifest.model_validate_json(contents).shape
    return shape, load_file(folder / WEIGHTS)
