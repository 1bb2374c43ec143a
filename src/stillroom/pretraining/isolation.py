"""Whether a model keeps packed documents apart, found by trying it."""

from typing import Any

import torch

from stillroom.core.progress import notice
from stillroom.modeling.pretrained import sample_tokens

LENGTHS = (7, 3, 6)
TOLERANCE, HALF_TOLERANCE = 1e-4, 0.05  # Of the logits' spread, in float32 and in 16 bits.


@torch.no_grad()
def isolates(model: Any) -> bool:
    """A model that does not gets a notice."""
    modes = [part.training for part in model.modules()]
    try:
        apart = _keeps_apart(model.eval())
    finally:
        for part, mode in zip(model.modules(), modes, strict=True):
            part.training = mode
    if not apart:
        notice(
            f"In this {model.config.model_type} model, documents that share a row would affect each other."
            " Each gets a padded row of its own instead, which is slower and gives the right result."
        )
    return apart


def _keeps_apart(model: Any) -> bool:
    tokens, first = sample_tokens(model, sum(LENGTHS)), LENGTHS[0]
    positions = torch.cat([torch.arange(length, device=model.device) for length in LENGTHS])[None]
    alone = torch.cat([model(input_ids=ids, use_cache=False).logits for ids in tokens.split(LENGTHS, 1)], 1)
    other = torch.cat([tokens[:, :first] + 1, tokens[:, first:]], 1)
    try:
        packed, changed = (
            model(input_ids=ids, position_ids=positions, use_cache=False).logits for ids in (tokens, other)
        )
    except (TypeError, ValueError):  # It takes no positions.
        return False

    # A faint leak hides in the rounding, but not from a change to the first document, after which the others are
    # computed exactly as before. Only experts round differently then, since they batch the tokens sent to them.
    routed = any(name.endswith("experts") for name, _ in model.named_modules())
    return agree(packed, alone) and (routed or torch.equal(packed[:, first:], changed[:, first:]))


def agree(found: torch.Tensor, expected: torch.Tensor) -> bool:
    if found.shape != expected.shape:
        return False
    half = (expected.float() == expected.bfloat16()).all() or (expected.float() == expected.half()).all()
    error = (found.float() - expected.float()).square().mean().sqrt()
    return bool(error <= (HALF_TOLERANCE if half else TOLERANCE) * expected.float().std())
