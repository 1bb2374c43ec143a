"""The log-probability of each of a few continuations after each of many contexts.

The reference runs the whole model once for every pair. `ContinuationScorer` runs the tokens that all contexts share
once, each context's own tokens once, and then only the continuations' tokens, from the cached keys and values.
"""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import torch

from stillroom.core.batching import length_batches, padded
from stillroom.modeling.memory import Splitter

Tokens = Sequence[int]
Extend = Callable[[Tokens], torch.Tensor]
CACHED_TOKENS_PER_BATCH_TOKEN = 8  # Every row holds a copy of the prefix's keys and values; this bounds their memory.


@torch.inference_mode()
def score_reference(model: Any, context: Tokens, continuations: Sequence[Tokens]) -> np.ndarray:
    scores = []
    for tokens in continuations:
        if model.config.is_encoder_decoder:
            inputs = {"input_ids": context, "decoder_input_ids": [model.config.decoder_start_token_id, *tokens[:-1]]}
        else:
            inputs = {"input_ids": [*context, *tokens[:-1]]}
        logits = model(**{name: torch.tensor([ids], device=model.device) for name, ids in inputs.items()}).logits
        log_probs = logits[0, -len(tokens) :].float().log_softmax(-1)
        scores.append(log_probs[range(len(tokens)), list(tokens)].sum().item())
    return np.array(scores, dtype=np.float32)


class ContinuationScorer:
    def __init__(self, model: Any, continuations: Sequence[Tokens], batch_tokens: int) -> None:
        self.model = model
        self.continuations = continuations
        self.batch_tokens = batch_tokens
        self.splitter = Splitter()
        self.accepts = set(inspect.signature(model.forward).parameters)
        # Within the releases of transformers that we admit, this argument and output changed its name.
        self.cache = next((name for name in ("cache", "past_key_values") if name in self.accepts), "")
        # The first Mamba's layers, in Jamba too, forget their cached state when several tokens follow it.
        if any(name.endswith(".dt_proj") for name, _ in model.named_modules()):
            self.cache = ""

        # Continuations that differ only in their last token share one pass.
        self.stems: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index, tokens in enumerate(continuations):
            if len(tokens) > 1:
                self.stems[tuple(tokens[:-1])].append(index)

    def batches(self, contexts: Sequence[Tokens]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield row numbers and their scores `[rows, continuations]`, as each batch finishes."""
        if not self.cache:
            for row, context in enumerate(contexts):
                yield np.array([row]), score_reference(self.model, context, self.continuations)[None]
            return

        seq2seq = self.model.config.is_encoder_decoder
        shared = 0 if seq2seq else shared_length(contexts)
        prefix = self._prefix(contexts[0][:shared]) if shared else None
        own = [context[shared:] for context in contexts]

        def scored(rows: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
            return rows[part], self._score([own[row] for row in rows[part]], prefix, shared)

        lengths = [len(tokens) for tokens in own]
        padding = 0.25 if seq2seq or self._ignores_gaps(shared + max(lengths)) else 0.0
        for batch in length_batches(lengths, self.batch_tokens, padding):
            most = max(1, CACHED_TOKENS_PER_BATCH_TOKEN * self.batch_tokens // (shared + lengths[batch[-1]]))
            for rows in np.array_split(batch, -(-len(batch) // most)):
                yield from self.splitter.map(partial(scored, rows), len(rows), shared + lengths[rows[-1]])

    def _ignores_gaps(self, length: int) -> bool:
        """Whether masked padding between prefix and text is harmless. Windows and recurrences would count it."""
        config = self.model.config.get_text_config()
        window = getattr(config, "sliding_window", None) or getattr(config, "window_size", None) or np.inf
        attention_only = set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}
        fits = length + max(map(len, self.continuations)) < window
        stateful = getattr(self.model, "_is_stateful", False)
        return "position_ids" in self.accepts and attention_only and fits and not stateful

    @torch.inference_mode()
    def _prefix(self, tokens: Tokens) -> Any:
        return self._causal(self._tensor([tokens]), keep=1)[self.cache]

    @torch.inference_mode()
    def _score(self, rows: list[Tokens], prefix: Any, shared: int) -> np.ndarray:
        if self.model.config.is_encoder_decoder:
            logits, extend = self._start_seq2seq(rows)
        else:
            logits, extend = self._start_causal(rows, prefix, shared)

        scores = logits.float().log_softmax(-1)[:, [tokens[0] for tokens in self.continuations]]
        for stem, members in self.stems.items():
            log_probs = extend(stem).float().log_softmax(-1)
            for index in members:
                scores[:, index] += log_probs[:, range(len(stem)), list(self.continuations[index][1:])].sum(-1)
        return scores.cpu().numpy()

    def _start_seq2seq(self, rows: list[Tokens]) -> tuple[torch.Tensor, Extend]:
        ids, mask = map(self._tensor, padded(rows, fill=0))
        encoded = self.model.get_encoder()(input_ids=ids, attention_mask=mask)

        def decode(tokens: Tokens, cache: Any) -> Any:
            return self.model(
                encoder_outputs=encoded,
                attention_mask=mask,
                decoder_input_ids=self._tensor([tokens] * len(rows)),
                use_cache=True,
                **{self.cache: cache},
            )

        first = decode([self.model.config.decoder_start_token_id], None)
        return first.logits[:, -1], lambda stem: decode(stem, copy.deepcopy(first[self.cache])).logits

    def _start_causal(self, rows: list[Tokens], prefix: Any, shared: int) -> tuple[torch.Tensor, Extend]:
        ids, mask = map(self._tensor, padded(rows, fill=0, left=True))
        mask = torch.nn.functional.pad(mask, (shared, 0), value=1)
        cache = copy.deepcopy(prefix)
        if cache is not None:
            cache.reorder_cache(self._tensor([0] * len(rows)))
        first = self._causal(ids, keep=1, mask=mask, cache=cache)

        def extend(stem: Tokens) -> torch.Tensor:
            longer = torch.nn.functional.pad(mask, (0, len(stem)), value=1)
            fork = copy.deepcopy(first[self.cache])
            return self._causal(self._tensor([stem] * len(rows)), len(stem), longer, fork).logits

        return first.logits[:, -1], extend

    def _causal(self, ids: torch.Tensor, keep: int, mask: torch.Tensor | None = None, cache: Any = None) -> Any:
        mask = torch.ones_like(ids) if mask is None else mask
        optional = {"position_ids": (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :], "logits_to_keep": keep}
        optional = {name: value for name, value in optional.items() if name in self.accepts}
        return self.model(input_ids=ids, attention_mask=mask, use_cache=True, **{self.cache: cache}, **optional)

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=self.model.device)


def shared_length(contexts: Sequence[Tokens]) -> int:
    """How many leading tokens all contexts have in common, leaving each at least one of its own."""
    alike = takewhile(lambda column: len(set(column)) == 1, zip(*contexts, strict=False))
    return min(sum(1 for _ in alike), min(map(len, contexts)) - 1)
