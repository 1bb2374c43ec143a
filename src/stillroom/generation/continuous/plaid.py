"""PLAID's released checkpoint, four state dicts, as this package's weights. No pickled code is run."""

import pickle
from pathlib import Path

import torch
from torch.nn.functional import softplus

from stillroom.core.errors import StillroomError
from stillroom.generation.continuous.network import SCHEDULE_KNOTS, Shape

FILES = ("model.pt", "embedding_matrix.pt", "noise_schedule.pt", "gamma_bounds.pt")
LENGTH, BASE_WIDTH = 1024, 256
NAMES = {
    "input_linear": "from_latent",
    "selfcond_linear": "from_estimate",
    "gamma_linear": "from_noise",
    "rmsnorm1": "attention_norm",
    "attn_qkv": "split",
    "attn_out": "merge",
    "rmsnorm2": "feed_norm",
    "fc1": "widen",
    "fc2": "narrow",
    "output_norm": "norm",
    "output_linear": "readout",
}


def is_checkpoint(folder: Path) -> bool:
    return any((folder / name).is_file() for name in FILES[1:])


def read(folder: Path) -> tuple[Shape, dict[str, torch.Tensor]]:
    model, embedding, schedule, bounds = (_state(folder / name) for name in FILES)
    head_width = 2 * len(model.pop("rotary_emb.inv_freq"))
    weights = {
        ".".join(NAMES.get(part, part) for part in name.split(".") if part != "mlp"): weight.float()
        for name, weight in model.items()
    }
    vocabulary, width = weights["readout.weight"].shape

    # Its code scales the readout's input by the ratio of widths (μP), which is 1/8 in the released model.
    weights["readout.weight"] *= BASE_WIDTH / width
    weights |= {"directions": embedding["matrix"].float(), "schedule": _tabulated(schedule, bounds)}
    shape = Shape(
        vocabulary=vocabulary,
        width=width,
        blocks=sum(name.endswith(".split.weight") for name in weights),
        heads=width // head_width,
        length=LENGTH,
        padded=False,
        embedding=embedding["matrix"].shape[1],
    )
    return shape, weights


def _state(path: Path) -> dict[str, torch.Tensor]:
    if not path.is_file():
        raise StillroomError(f"{path.parent} lacks {path.name}. A PLAID checkpoint needs {', '.join(FILES)}.")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise StillroomError(f"{path} holds more than tensors, so it is not opened. Download it again.") from error


def _tabulated(schedule: dict[str, torch.Tensor], bounds: dict[str, torch.Tensor]) -> torch.Tensor:
    """Its schedule is a rising network with one hidden layer, stretched to run between two learned bounds."""
    slopes, offsets, heights = (schedule[name].double().flatten() for name in ("W1", "b1", "W2"))
    times = torch.linspace(-0.5, 0.5, SCHEDULE_KNOTS, dtype=torch.float64)[:, None]
    curve = (times * softplus(slopes) + offsets).tanh() @ softplus(heights)
    share = (curve - curve[0]) / (curve[-1] - curve[0])
    return (bounds["gamma_0"] + (bounds["gamma_1"] - bounds["gamma_0"]) * share).float()
