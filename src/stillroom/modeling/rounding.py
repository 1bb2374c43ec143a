"""Whether a language model survives bfloat16, found by trying it.

Some do not. pythia-70m's loss rises by 2 nats a token, and its gradient has a cosine of 0.03 with the true one.
"""

from dataclasses import replace

import torch

from stillroom.core.progress import notice
from stillroom.modeling.devices import Hardware
from stillroom.modeling.pretrained import Pretrained, sample_tokens

TOKENS = 16
MOST_NATS = 0.1  # Of KL a token. SmolLM2 and FLAN-T5 are at 0.001, GPT-2 at 0.015 and pythia-70m at 1.8.
LARGEST_TRIED = 1_500_000_000  # Weights. A larger model may not fit in memory as float32.


def suited(hardware: Hardware, source: Pretrained) -> Hardware:
    """`hardware`, or the same in float32 where its number type changes what the model predicts."""
    if hardware.dtype == torch.float32 or source.kind == "encoder":
        return hardware
    if source.skeleton().num_parameters() > LARGEST_TRIED or _drift(source, hardware.dtype) <= MOST_NATS:
        return hardware
    notice(f"{source.name} predicts otherwise in 16 bits, so it runs in float32, which is slower.")
    return replace(hardware, dtype=torch.float32)


@torch.no_grad()
def _drift(source: Pretrained, dtype: torch.dtype) -> float:
    model = source.load()
    tokens = sample_tokens(model, min(TOKENS, source.context))
    inputs = {"input_ids": tokens} | ({"decoder_input_ids": tokens} if source.kind == "seq2seq" else {})
    exact = model(**inputs, use_cache=False).logits[0].log_softmax(1)
    with torch.autocast("cpu", dtype):
        logits = model(**inputs, use_cache=False).logits[0]
    return float((exact.exp() * (exact - logits.float().log_softmax(1))).nansum(1).mean())
