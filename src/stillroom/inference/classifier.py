"""A distilled model, ready to predict."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stillroom.core.progress import counted, notice
from stillroom.core.series import SeriesFormat
from stillroom.core.tables.columns import choose_text_columns, joined_texts
from stillroom.core.tables.frames import as_polars, is_frame, text_table
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import read_table
from stillroom.core.tokens import open_tokenizer, token_limit, tokenize
from stillroom.data.record import RoleRecord
from stillroom.data.several_labels import SeveralLabels, task_of
from stillroom.inference.folder import MANIFEST, TOKENIZER, Manifest, damaged, locate
from stillroom.inference.policy import GRAPH, Outputs
from stillroom.inference.stages import Stages
from stillroom.trust.drift import DriftWatch
from stillroom.trust.rule import Rule

CHUNK_ROWS = 4096
LONG = 10_000  # An encoder that reads this many tokens does so in windows already.


@dataclass(frozen=True)
class Scores:
    """The graph's outputs, with NaN for an empty text."""

    probabilities: np.ndarray
    aleatoric: np.ndarray
    epistemic: np.ndarray
    novelty: np.ndarray
    budget: np.ndarray
    """That of the stage where a row stopped. It is NaN for a stage that has none."""
    cut: np.ndarray
    """This marks the texts of which only the beginning was read."""


class Engine:
    """The files of a model folder, loaded. `Classifier` is its public face."""

    def __init__(self, folder: Path, budget: int | str | None = None) -> None:
        self.folder = folder
        self.manifest = Manifest.load(folder)
        self.task = task_of(self.manifest.labels, self.manifest.decision)
        self.policy_name = self.manifest.policy_name(budget)
        self.policy = self.manifest.policies[self.policy_name]
        self.tokenizer = open_tokenizer(folder / TOKENIZER)

        stages = self.manifest.stages_of(self.policy)
        self._budgets = np.array([stage.budget for stage in stages], dtype=float)
        self.stages = Stages(folder, stages, self.manifest.pad_id, self.manifest.int8)
        for runtime in self.stages.runtimes.values():
            shapes = {output.name: output.shape[1:] for output in runtime.session.get_outputs()}
            if shapes.get("probabilities") != [len(self.task.labels)]:
                raise damaged(folder, MANIFEST)

    def score(self, texts: list[str]) -> tuple[Scores, int]:
        """Also gives the number of texts that were cut."""
        probabilities = np.full((len(texts), len(self.task.labels)), np.nan, dtype=np.float32)
        aleatoric, epistemic, novelty, budget = np.full((4, len(texts)), np.nan, dtype=np.float32)
        scores = Scores(probabilities, aleatoric, epistemic, novelty, budget, cut=np.zeros(len(texts), bool))

        filled = [row for row, text in enumerate(texts) if text]
        for start in range(0, len(filled), CHUNK_ROWS):
            rows = filled[start : start + CHUNK_ROWS]
            tokens, scores.cut[rows] = tokenize(self.tokenizer, [texts[row] for row in rows])
            for name, values in self._run(tokens).items():
                getattr(scores, name)[rows] = values
        return scores, int(scores.cut.sum())

    def warm_up(self) -> None:
        """Run the graphs once, since the first pass is slow."""
        series = isinstance(self.tokenizer, SeriesFormat) and self.tokenizer.means
        self.score([json.dumps([series]) if series else "Any text will do."])

    def seen(self, texts: list[str]) -> np.ndarray:
        """Mark the texts that trained or tuned the model, as far as a run folder around it says."""
        return self._record.seen(texts) if self._record else np.zeros(len(texts), bool)

    @cached_property
    def _record(self) -> RoleRecord | None:
        return RoleRecord.load(self.folder.resolve().parent, self.manifest.sha256[GRAPH])

    def _run(self, tokens: list[list[int]]) -> Outputs:
        outputs = self.stages.follow(self.task, self.policy.route, tokens)
        outputs["budget"] = self._budgets[outputs.pop("stop")]
        return outputs

    def columns(self, scores: Scores, probabilities: bool) -> pl.DataFrame:
        labels = self.task.labels.values
        rule = self.policy.rule
        confidence = self.task.confidence(scores.probabilities)
        empty = np.isnan(scores.novelty)
        answered = rule.answers(confidence, scores.novelty)
        unsure = (confidence.astype(float) < rule.min_confidence) & ~Rule(0.0).unfamiliar(scores.novelty)
        reasons = np.where(empty, "empty", np.where(unsure, "unsure", "unfamiliar"))

        candidates = self._listed(scores, self.task.candidates(scores.probabilities, self.policy.candidate_threshold))
        if isinstance(self.task, SeveralLabels):
            prediction = self._listed(scores, self.task.given(scores.probabilities))
        else:
            prediction = candidates.list.first()

        columns = [
            prediction.alias("prediction"),
            _numbers("confidence", confidence),
            _numbers("aleatoric", scores.aleatoric),
            _numbers("epistemic", scores.epistemic),
            _numbers("novelty", scores.novelty),
            candidates.alias("candidates"),
            pl.Series("abstain", ~answered),
            pl.Series("reason", reasons.tolist(), dtype=pl.String).scatter(np.flatnonzero(answered), None),
        ]
        if probabilities:
            columns += [_numbers(f"p_{label}", scores.probabilities[:, i]) for i, label in enumerate(labels)]
        if self.manifest.is_elastic:
            columns.append(_numbers("budget", scores.budget).cast(pl.Int64))
        return pl.DataFrame(columns)

    def _listed(self, scores: Scores, marked: np.ndarray) -> pl.Series:
        """Give each row's `marked` labels as a list, from the likeliest on. An empty text has no list."""
        sizes = marked.sum(1)
        widest = int(sizes.max(initial=1))
        ranked = np.zeros((len(sizes), widest), int)
        ranked[sizes == 1, 0] = marked[sizes == 1].nonzero()[1]
        several = sizes > 1  # Most rows need no sorting.
        ranked[several] = self.task.ranked(np.where(marked[several], scores.probabilities[several], -1))[:, :widest]
        names = pl.Series(self.task.labels.values).gather(ranked.ravel()).reshape((len(sizes), widest))
        kept = pl.lit(names.arr.to_list()).list.head(pl.lit(pl.Series(sizes)))
        return pl.select(pl.when(pl.Series(np.isfinite(scores.novelty))).then(kept)).to_series()

    def report_cut(self, cut: int) -> None:
        if cut:
            limit = token_limit(self.tokenizer)
            remedy = " To read on, distil with --whole-text." if self.manifest.stages[0].static and limit < LONG else ""
            notice(f"Read only the first {limit} tokens of {counted(cut, 'long text')}.{remedy}")


class Classifier:
    """A distilled classifier. It runs on ONNX Runtime, without torch, and may be shared between threads."""

    def __init__(self, folder: str | Path, *, budget: int | str | None = None) -> None:
        self._engine = Engine(Path(folder), budget)

    @classmethod
    def from_pretrained(cls, model: str | Path, *, budget: int | str | None = None) -> "Classifier":
        """Open a model folder, a run folder or a Hugging Face Hub id.

        It runs at `budget`: "auto", "full", or a number of an encoder's blocks or an elastic model's channels. If that
        is unset, it runs at its own default: usually "auto" for an encoder, and the largest for an elastic model.
        """
        return cls(locate(model), budget=budget)

    @property
    def labels(self) -> list[str]:
        """Spelled as in the table that the model was distilled from."""
        return self._engine.manifest.labels.values

    def predict(self, texts: Any, *, probabilities: bool = False) -> pl.DataFrame:
        """A row for each text: its prediction, its uncertainty, and whether to set it aside.

        `texts` is a string, a sequence of strings, or a data frame with the model's text columns.
        """
        return self._engine.columns(self._score(texts), probabilities)

    def predict_proba(self, texts: Any) -> np.ndarray:
        """`[rows, labels]`, with the columns in the order of `labels`. An empty text gives a row of NaN."""
        return self._score(texts).probabilities

    def _score(self, texts: Any) -> Scores:
        scores, cut = self._engine.score(self._strings(texts))
        self._engine.report_cut(cut)
        watch = DriftWatch(self._engine.manifest.novelty_rows)
        watch.add(scores.novelty)
        watch.warn()
        return scores

    def _strings(self, texts: Any) -> list[str]:
        if not is_frame(texts):
            return joined_texts(text_table(texts), ["text"])
        if (frame := as_polars(texts)).is_empty():
            return []
        frame = read_table(frame, TableOptions())
        remembered = self._engine.manifest.text_columns
        return joined_texts(frame, choose_text_columns(frame, TableOptions(), "the data frame", remembered))


def _numbers(name: str, values: np.ndarray) -> pl.Series:
    return pl.Series(name, values, nan_to_null=True)
