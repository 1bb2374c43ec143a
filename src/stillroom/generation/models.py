"""From a model, by name or already loaded, to the sampler of its kind."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch
import transformers

from stillroom.constraints.constraint import Constraint
from stillroom.constraints.vocabulary import Vocabulary
from stillroom.core.errors import StillroomError
from stillroom.core.run_folder import CHECKPOINTS, MODEL
from stillroom.generation.causal import CausalSampler
from stillroom.generation.continuous import folder
from stillroom.generation.continuous.guidance import ContinuousSampler
from stillroom.generation.masked import MaskedSampler, is_diffusion_model
from stillroom.generation.sampler import Sampler
from stillroom.generation.settings import GenerateSettings
from stillroom.modeling.acceleration import accelerate
from stillroom.modeling.devices import choose_hardware
from stillroom.modeling.memory import enough_memory
from stillroom.modeling.pretrained import Pretrained
from stillroom.modeling.rounding import suited


@enough_memory("the model", "choose a smaller one")
def open_sampler(model: Any, rule: Constraint, settings: GenerateSettings, tokenizer: Any = None) -> Sampler:
    if not isinstance(model, str | PathLike):
        return _of_loaded(model, tokenizer, rule, settings)

    name, hardware = str(model), choose_hardware(settings.device)
    if found := folder.locate(name):
        denoiser, tokenizer = folder.load(found)
        sampler = ContinuousSampler(denoiser.to(hardware.device), tokenizer, rule, settings)
        accelerate(denoiser.blocks, torch.float32)
        return sampler

    if (Path(name).expanduser() / CHECKPOINTS).is_dir():
        raise StillroomError(f"{name} is a run that has not finished. Run the same train-diffusion command to go on.")

    if (Path(name).expanduser() / MODEL / "config.json").is_file():  # A run's folder stands for its model.
        name = str(Path(name).expanduser() / MODEL)
    opened = Pretrained.open(name, settings.trust_remote_code)
    masked = _is_masked(opened)
    Vocabulary.of(opened.tokenizer)  # A tokenizer that cannot be aligned is refused before the weights are fetched.
    auto = transformers.AutoModel if is_diffusion_model(opened.config) else transformers.AutoModelForMaskedLM
    hardware = hardware if masked else suited(hardware, opened)
    network = opened.load(hardware.dtype, auto if masked else None).requires_grad_(False).to(hardware.device)
    accelerate(network, hardware.dtype)
    return (MaskedSampler if masked else CausalSampler)(opened, network, rule, settings)


def _of_loaded(network: Any, tokenizer: Any, rule: Constraint, settings: GenerateSettings) -> Sampler:
    if not hasattr(network, "get_output_embeddings") or tokenizer is None:
        raise StillroomError("Give a model's name or folder, or a loaded transformers model with tokenizer=.")
    opened = Pretrained(type(network).__name__, network.config, tokenizer)
    if network.get_output_embeddings() is None:
        raise _unsupported(opened.name)
    if network.training and any(isinstance(part, torch.nn.Dropout) and part.p for part in network.modules()):
        raise StillroomError("The model is in training mode, with dropout on. Call model.eval() first.")
    masked = is_diffusion_model(opened.config) or opened.kind == "encoder"
    return (MaskedSampler if masked else CausalSampler)(opened, network, rule, settings)


def _is_masked(model: Pretrained) -> bool:
    if is_diffusion_model(model.config):
        return True
    saved_as = model.config.architectures or ["LMHeadModel"]
    if not model.predicts_words or any(name.endswith(("Classification", "QuestionAnswering")) for name in saved_as):
        raise _unsupported(model.name)
    return model.kind == "encoder"


def _unsupported(name: str) -> StillroomError:
    return StillroomError(
        f"{name} has no layer that predicts tokens, so it cannot generate. Give a left-to-right or masked language"
        " model, or a folder from train-diffusion."
    )
