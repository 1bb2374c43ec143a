"""Whether a model keeps packed documents apart, found by trying it."""

from typing import Any

import torch

from stillroom.core.progress import notice

LENGTHS = (7, 3, 6)
TOLERANCE, HALF_TOLERANCE = 1e-4, 0.05  # Of the logits' spread, in float32 and in 16 bits.


@torch.no_grad()
def isolates(model: Any) -> bool:
    """Compare the logits of packed documents with those of the same documents alone. A leak gets a notice."""
    documents, modes = sample_tokens(model, sum(LENGTHS)).split(LENGTHS, 1), [part.training for part in model.modules()]
    positions = torch.cat([torch.arange(length, device=model.device) for length in LENGTHS])[None]
    model.eval()
    try:
        alone = torch.cat([model(input_ids=ids, use_cache=False).logits for ids in documents], 1)
        try:
            packed = model(input_ids=torch.cat(documents, 1), position_ids=positions, use_cache=False).logits
        except (TypeError, ValueError):  # It takes no positions.
            packed = None
    finally:
        for part, mode in zip(model.modules(), modes, strict=True):
            part.training = mode

    if packed is not None and agree(packed, alone):
        return True
    notice(
        f"In this {model.config.model_type} model, documents that share a row would affect each other."
        " Each gets a padded row of its own instead, which is slower and gives the right result."
    )
    return False


def sample_tokens(model: Any, count: int) -> torch.Tensor:
    size = model.get_input_embeddings().weight.shape[0]
    return torch.randint(size // 8, size // 2, (1, count), generator=torch.Generator().manual_seed(0)).to(model.device)


def agree(found: torch.Tensor, expected: torch.Tensor) -> bool:
    if found.shape != expected.shape:
        return False
    half = (expected.float() == expected.bfloat16()).all() or (expected.float() == expected.half()).all()
    error = (found.float() - expected.float()).square().mean().sqrt()
    return bool(error <= (HALF_TOLERANCE if half else TOLERANCE) * expected.float().std())
