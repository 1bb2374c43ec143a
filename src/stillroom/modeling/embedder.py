"""How a model that was trained to embed texts is meant to be used, as its sentence-transformers files declare it.

The modules after the pooling (Dense and Normalize) are not read: a student's own linear layer takes their place.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stillroom.core.errors import StillroomError
from stillroom.modeling.pooling import MODES, Pooling

MODULES = "modules.json"
PROMPTS = "config_sentence_transformers.json"

# Older files have a flag for each mode. The modes that are on are joined in this order.
FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}

# These models were trained with a prefix that only their model cards mention. The instruction-tuned ones take another.
E5_NAMES = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)
E5_PROMPT = "query: "

Find = Callable[[str], Path | None]
"""Gives one of a model's files by its name, or None if the model has no such file."""


@dataclass(frozen=True)
class Embedder:
    pooling: Pooling | None = None
    """It is None for a model that declares none."""
    prompt: str = ""
    """What goes before every text."""


def read_embedder(name: str, find: Find) -> Embedder:
    """Give the pooling and the prompt of the model whose Hub id or folder is `name`."""
    usual_prompt = E5_PROMPT if E5_NAMES.fullmatch(Path(name).name) else ""
    try:
        modules = _parsed(find(MODULES)) or []
        folders = [module["path"] for module in modules if module["type"].endswith(".Pooling")]
        if not folders:
            return Embedder(prompt=usual_prompt)
        return Embedder(_pooling(name, folders[0], find), _prompt(_parsed(find(PROMPTS)) or {}) or usual_prompt)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StillroomError(
            f"The sentence-transformers files of {name} are malformed: {error!r}. Save or download the model again, or"
            f" use a copy of it without {MODULES}."
        ) from error


def _pooling(name: str, folder: str, find: Find) -> Pooling:
    file = Path(folder, "config.json").as_posix()
    declared = _parsed(find(file))
    if declared is None:
        raise StillroomError(
            f"{name} lists a pooling in {MODULES}, but {file} cannot be found. Download the whole model, or use a copy"
            f" of it without {MODULES}."
        )

    named = declared.get("pooling_mode") or [mode for flag, mode in FLAGS.items() if declared.get(flag)] or "mean"
    modes = (named,) if isinstance(named, str) else tuple(named)
    if unknown := [mode for mode in modes if mode not in MODES]:
        raise StillroomError(
            f'{name} pools its tokens by "{unknown[0]}", and the known modes are {", ".join(MODES)}. Choose another'
            " model."
        )
    return Pooling(modes, declared.get("include_prompt", True))


def _prompt(declared: dict[str, Any]) -> str:
    """Give the prompt for classification, or else the default one. Prompts for retrieval describe another task."""
    prompts = declared.get("prompts") or {}
    for task, prompt in prompts.items():
        if task.casefold() == "classification":
            return prompt
    return prompts.get(declared.get("default_prompt_name"), "")


def _parsed(file: Path | None) -> Any:
    return file and json.loads(file.read_bytes())
