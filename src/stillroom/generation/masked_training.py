"""Teaching a pretrained masked encoder to write, as a masked diffusion model (arXiv 2406.07524).

It learned to fill in about one token in seven. Here any number of a passage's tokens is hidden, up to all of them. The
mean loss of the hidden ones bounds the passage's negative log-likelihood, in nats a token.
"""

import math
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer
from torch.nn.functional import cross_entropy

from stillroom.constraints.vocabulary import Vocabulary
from stillroom.core.batching import length_batches
from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_folder
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import counted, notice
from stillroom.generation.masked import LENGTH_COUNTS
from stillroom.generation.passages import passage_tokens
from stillroom.generation.settings import DiffusionSettings
from stillroom.modeling.batches import model_inputs, shuffled_batches
from stillroom.modeling.devices import Hardware
from stillroom.modeling.pretrained import Pretrained
from stillroom.modeling.training import Schedule

LENGTH = 64
BATCH_SIZE = 32
LEARNING_RATE = 2e-4
# Unless --steps is given, training stops at whichever of these comes first.
MOST_EPOCHS = 3
MOST_TOKENS = 1_000_000
HELD_OUT_ROWS = 256
CHECKS = 8


class MaskedTraining:
    def __init__(self, texts: list[str], held_out: list[str], settings: DiffusionSettings, hardware: Hardware) -> None:
        base = _masked_encoder(settings)
        self.tokenizer = base.tokenizer
        self.hardware = hardware
        self.seed = settings.seed

        room = base.context - 2  # A passage stands between a start token and a separator.
        length = settings.length or min(LENGTH, room)
        if length > room:
            raise StillroomError(f"{base.name} reads passages of at most {room:,} tokens. Lower --length.")
        plain = _plain(self.tokenizer.backend_tokenizer)
        self.rows = list(passage_tokens(texts, plain, length))
        self.held_out = list(passage_tokens(held_out, plain, length))[:HELD_OUT_ROWS]
        lengths = np.array([len(row) for row in self.rows])

        size = settings.batch_size or BATCH_SIZE
        self._epoch_steps = math.ceil(len(self.rows) / size)
        self._batches = lru_cache(1)(
            lambda epoch: shuffled_batches(lengths, size, np.random.default_rng([self.seed, epoch]))
        )
        steps = settings.steps or math.ceil(self._epoch_steps * min(MOST_EPOCHS, MOST_TOKENS / lengths.sum()))
        rate = settings.learning_rate or LEARNING_RATE
        self.schedule = Schedule(steps=steps, learning_rate=rate, check_every=math.ceil(steps / CHECKS))
        self.fingerprint = fingerprint(base.pinned_name, self.schedule, size, self.seed, self.rows, self.held_out)

        self.network = base.load(auto=transformers.AutoModelForMaskedLM).to(hardware.device)
        # The vocabulary's vectors are half of a small encoder, and a corpus of one's own holds few of its tokens.
        self.network.get_input_embeddings().weight.requires_grad_(False)
        setattr(self.network.config, LENGTH_COUNTS, np.bincount(lengths).tolist())
        passes = steps / self._epoch_steps
        notice(f"Training {base.name} on {counted(len(self.rows), 'passage')}, {passes:.1f} times over.")

    def loss_at(self, step: int) -> torch.Tensor:
        epoch, place = divmod(step, self._epoch_steps)
        rows = [self.rows[row] for row in self._batches(epoch)[place]]
        return self.nats(rows, np.random.default_rng([self.seed, step, 1])) / sum(map(len, rows))

    @torch.no_grad()
    def held_out_loss(self) -> float:
        luck = np.random.default_rng(0)
        lengths = [len(row) for row in self.held_out]
        batches = length_batches(lengths, self.hardware.batch_tokens)
        return sum(self.nats([self.held_out[row] for row in batch], luck).item() for batch in batches) / sum(lengths)

    def nats(self, rows: list[list[int]], luck: np.random.Generator) -> torch.Tensor:
        """Give an unbiased estimate of the rows' negative log-likelihood, when they are written in a random order."""
        tokenizer = self.tokenizer
        framed = [[tokenizer.cls_token_id, *row, tokenizer.sep_token_id] for row in rows]
        ids, mask = model_inputs(framed, tokenizer.pad_token_id or 0, self.hardware.device)

        weights = np.zeros(ids.shape, np.float32)
        shares = (luck.permutation(len(rows)) + luck.random()) / len(rows)  # An even spread steadies the gradient.
        for weight, row, share in zip(weights, rows, shares, strict=True):
            count = 1 + int(share * len(row))
            weight[1 + luck.permutation(len(row))[:count]] = len(row) / count

        weighed = torch.as_tensor(weights, device=ids.device)
        hidden = weighed > 0
        logits = self._logits(ids.masked_fill(hidden, tokenizer.mask_token_id), mask, hidden)
        return cross_entropy(logits.float(), ids[hidden], reduction="none") @ weighed[hidden]

    def save(self, path: Path) -> None:
        with atomic_folder(path) as draft:
            self.network.save_pretrained(draft)
            self.tokenizer.save_pretrained(draft)

    def _logits(self, ids: torch.Tensor, mask: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        """Give the logits of the hidden positions. The output layer, which is dear, runs on those alone."""
        head = self.network.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: inputs[0][hidden]), self.hardware.autocast():
            logits = self.network(input_ids=ids, attention_mask=mask).logits
        return logits if logits.ndim == 2 else logits[hidden]  # Some architectures use only that layer's weights.


def _masked_encoder(settings: DiffusionSettings) -> Pretrained:
    base = Pretrained.open(str(settings.base))
    marks = [getattr(base.tokenizer, f"{role}_token_id", None) for role in ("mask", "cls", "sep")]
    if base.kind != "encoder" or not base.predicts_words or None in marks:
        raise StillroomError(
            f"{base.name} is no masked language model. Give --base one, such as distilbert/distilroberta-base."
        )
    Vocabulary.of(base.tokenizer)  # A tokenizer that generate could not align is refused before the training.
    return base


def _plain(tokenizer: Tokenizer) -> Tokenizer:
    """Give a copy that cuts nothing, pads nothing, and reads a special token in a text as text."""
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.no_truncation()
    copy.no_padding()
    copy.encode_special_tokens = True
    return copy
