"""A natural-language-inference model, asked whether a text entails each label of its shortlist."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from transformers import AutoModelForSequenceClassification

from stillroom.core import hub
from stillroom.core.batching import length_batches, padded
from stillroom.core.errors import StillroomError
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import progress
from stillroom.llm import cache
from stillroom.modeling.acceleration import accelerate
from stillroom.modeling.devices import Hardware
from stillroom.modeling.memory import enough_memory
from stillroom.modeling.placement import Placement
from stillroom.modeling.pretrained import Pretrained, flops_per_token
from stillroom.modeling.rounding import suited
from stillroom.teachers.budget import TYPICAL_TEXTS, affordable
from stillroom.teachers.local import CPU_EFFICIENCY, LESS_MEMORY, PART, Answered
from stillroom.teachers.names.meanings import Meaning
from stillroom.teachers.names.readers import Reading
from stillroom.teachers.settings import ENTAILMENT_MODEL

PAIR_TOKENS = 256
CHARACTERS_PER_TOKEN = 12  # No more of a text than this for each token is tokenised.
ALL_LABELS_UP_TO = 6
SHORTLIST = 3
PLANNED_PAIRS = 10_000
LEAST_LOG_ODDS = -2.0
RESIDUAL_LOG_ODDS = 0.0

Pair = dict[str, list[int]]
"""The tokenizer's encoding of a text and a hypothesis."""


class EntailmentReader:
    kind = "entailment"

    def __init__(
        self, model: Pretrained, placement: Placement, meanings: Sequence[Meaning], shortlist: int | None = None
    ) -> None:
        """The weights are loaded at the first pair that the cache lacks."""
        self.model = model
        self.name = model.name
        self.placement = placement
        self.meanings = meanings
        self.shortlist = shortlist or shortlist_size(len(meanings))
        self.entailed = _entailed_output(model)
        self.identity = fingerprint("entailment", hub.revision(model.pinned_name))

    def affordable_rows(self, like: Sequence[str]) -> float:
        return affordable(self.placement.hardware, self._flops_per_row(like))

    def read(self, texts: Sequence[str], shortlists: np.ndarray) -> tuple[Reading, float]:
        """A label's odds are the sum of its hypotheses' odds, on top of a floor.

        So a text that entails nothing gets the residual label if there is one, and otherwise no preference.
        """
        log_odds, seconds = self.entailments(texts, shortlists)
        floors = [RESIDUAL_LOG_ODDS if meaning.residual else LEAST_LOG_ODDS for meaning in self.meanings]
        scores = np.logaddexp(log_odds, floors)
        return Reading(softmax(np.where(shortlists, scores, -np.inf), axis=1), shortlists), seconds

    def entailments(self, texts: Sequence[str], shortlists: np.ndarray) -> tuple[np.ndarray, float]:
        """Give the log-odds of each label by itself, which are minus infinity where it was not asked about."""
        rows, labels, pairs = self._pairs(texts, shortlists)
        of_pairs, seconds = self._log_odds(pairs)
        log_odds = np.full(shortlists.shape, -np.inf)
        np.logaddexp.at(log_odds, (rows, labels), of_pairs)
        return log_odds, seconds

    def cost(self, texts: Sequence[str]) -> dict[str, Any]:
        """The shortlists are not known before the rows are embedded. A text counts as cached if any of its pairs is."""
        sample = texts[: min(TYPICAL_TEXTS, PLANNED_PAIRS // len(self.meanings))]
        rows, _, pairs = self._pairs(sample, np.ones((len(sample), len(self.meanings)), bool))
        known = [answer is not None for answer in cache.recall(self._keys(pairs))]
        new = len(texts) * (1 - len(set(rows[known])) / len(sample))

        questions = round(new * self._pairs_per_row)
        return {
            "download_bytes": hub.download_bytes(self.model.pinned_name) if questions else 0,
            "questions": questions,
            "cached": round(len(texts) * self._pairs_per_row) - questions,
            "seconds": new * self._flops_per_row(sample) / (CPU_EFFICIENCY * self.placement.hardware.flops()),
        }

    def commit(self) -> str | None:
        return self.model.commit

    def close(self) -> None:
        vars(self).pop("_score", None)

    @property
    def _pairs_per_row(self) -> float:
        always = sum(len(meaning.hypotheses) for meaning in self.meanings if meaning.residual)
        others = [len(meaning.hypotheses) for meaning in self.meanings if not meaning.residual] or [0]
        return always + float(np.mean(others)) * min(self.shortlist, len(others))

    def _flops_per_row(self, like: Sequence[str]) -> float:
        hypotheses = [hypothesis for meaning in self.meanings for hypothesis in meaning.hypotheses]
        pairs = self._encoded(like, [hypotheses[row % len(hypotheses)] for row in range(len(like))])
        tokens = float(np.mean([len(pair["input_ids"]) for pair in pairs]))
        return self._pairs_per_row * tokens * flops_per_token(self.model.skeleton())

    def _pairs(self, texts: Sequence[str], shortlists: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[Pair]]:
        """Give each pair's row, its label and its encoding."""
        asked = [
            (row, label, hypothesis)
            for row, label in np.argwhere(shortlists)
            for hypothesis in self.meanings[label].hypotheses
        ]
        rows, labels, hypotheses = zip(*asked, strict=True)
        return np.array(rows), np.array(labels), self._encoded([texts[row] for row in rows], hypotheses)

    def _encoded(self, texts: Sequence[str], hypotheses: Sequence[str]) -> list[Pair]:
        premises = [self.model.defused(text[: PAIR_TOKENS * CHARACTERS_PER_TOKEN]) for text in texts]
        encoded = self.model.tokenizer(
            premises,
            [self.model.defused(hypothesis) for hypothesis in hypotheses],
            truncation=True,
            max_length=min(PAIR_TOKENS, self.model.context),
            return_attention_mask=False,
        )
        return [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]

    def _keys(self, pairs: Sequence[Pair]) -> list[str]:
        return [fingerprint(self.identity, pair["input_ids"]) for pair in pairs]

    def _log_odds(self, pairs: Sequence[Pair]) -> tuple[np.ndarray, float]:
        keys = self._keys(pairs)
        stored = cache.recall(keys)
        log_odds = np.array([answer[0][0] if answer else np.nan for answer in stored], float)
        seconds = sum(answer[1] for answer in stored if answer)

        lengths = np.array([len(pair["input_ids"]) for pair in pairs])
        missing = np.flatnonzero(np.isnan(log_odds))
        if not len(missing):
            return log_odds, seconds
        missing = missing[np.argsort(lengths[missing], kind="stable")]
        parts = np.split(missing, range(PART, len(missing), PART))

        with progress("Asking the entailment model", int(lengths[missing].sum())) as advance:
            for part, batches in zip(parts, self._score([pairs[at] for at in part] for part in parts), strict=True):
                for batch, answers, each in batches:
                    cache.remember([keys[at] for at in part[batch]], answers[:, None], each)
                    log_odds[part[batch]] = answers
                    seconds += each * len(batch)
                    advance(int(lengths[part[batch]].sum()))
        return log_odds, seconds

    @cached_property
    def _score(self) -> Callable[[Iterable[Sequence[Pair]]], Iterator[Iterable[Answered]]]:
        return self.placement.mapper(partial(_scorer, self.model.opener(), self.entailed))


def shortlist_size(labels: int) -> int:
    """A few labels are all offered, because the labels' shares are then learned from answers that no list limits."""
    return labels if labels <= ALL_LABELS_UP_TO else SHORTLIST


def _entailed_output(model: Pretrained) -> int:
    for position, name in model.config.id2label.items():
        if name.casefold().startswith("entail"):
            return int(position)
    raise StillroomError(
        f'{model.name} has no output named "entailment", so it is no entailment model. Choose one that was trained on'
        f" natural language inference, such as {ENTAILMENT_MODEL}."
    )


def _scorer(
    opened: Callable[[], Pretrained], entailed: int, hardware: Hardware
) -> Callable[[Sequence[Pair]], Iterator[Answered]]:
    source = opened()
    hardware = suited(hardware, source)
    with enough_memory(source.name, LESS_MEMORY):
        model = source.load(hardware.dtype, AutoModelForSequenceClassification)
        model = model.to(hardware.device).requires_grad_(False)
        accelerate(model, hardware.dtype)
    fills = {"input_ids": source.tokenizer.pad_token_id or 0}

    def log_odds(pairs: Sequence[Pair]) -> np.ndarray:
        inputs = {}
        for name in pairs[0]:
            inputs[name], inputs["attention_mask"] = padded([pair[name] for pair in pairs], fills.get(name, 0))
        with torch.no_grad():
            logits = model(**{name: torch.as_tensor(each, device=hardware.device) for name, each in inputs.items()})[0]
        others = [position for position in range(logits.shape[1]) if position != entailed]
        return (logits[:, entailed].float() - logits[:, others].float().logsumexp(1)).cpu().numpy()

    def score(pairs: Sequence[Pair]) -> Iterator[Answered]:
        with enough_memory(source.name, LESS_MEMORY):
            for batch in length_batches([len(pair["input_ids"]) for pair in pairs], hardware.batch_tokens):
                start = time.perf_counter()
                answers = log_odds([pairs[at] for at in batch])
                if not np.isfinite(answers).all():
                    raise StillroomError(f"{source.name} gave scores that are not numbers. Try --device cpu.")
                yield batch, answers, (time.perf_counter() - start) / len(batch)

    return score
