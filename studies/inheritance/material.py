"""A task's rows in their roles, and the learners that read them."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stillroom.data.targets import Examples, Targets
from stillroom.data.task import OneLabel
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.llm.wording import Prompt, build_prompts
from stillroom.modeling.pretrained import Pretrained
from stillroom.students.learners.pretrained import PretrainedLearner
from studies.inheritance.design import CONTROLLED, QUESTIONS, SHIFTS
from studies.runner import Bench


@dataclass(frozen=True)
class Material:
    texts: dict[str, list[str]]
    """transfer, tuning, test and foreign; and, where the task has controls, a shifted set for each share."""
    truth: dict[str, np.ndarray]
    """Of the labelled rows, which are the first to transfer; and of the tuning and the test rows."""
    untrained: PretrainedLearner
    prompts: list[Prompt]

    def learner(self, **changes: Any) -> PretrainedLearner:
        learner = self.untrained.untrained_copy()  # It shares the frozen model's embeddings.
        learner.recipe = replace(learner.recipe, **changes)
        return learner

    def labelled(self, role: str, noise: int = 0) -> Examples:
        """`noise` percent of the labels are changed to another, and those of a lower rate are among them."""
        truth, classes = self.truth[role], len(self.untrained.task.labels)
        random = np.random.default_rng(len(truth))
        changed = random.permutation(len(truth)) < len(truth) * noise / 100
        labels = (truth + changed * random.integers(1, classes, len(truth))) % classes
        return Examples(self.texts[role][: len(truth)], Targets.of_labels(np.eye(classes)[labels]))


@lru_cache(1)
def material(bench: Bench, task: str) -> Material:
    scale = bench.scale
    settings = DistillSettings(
        text_column=("text",),
        label_column="label",
        question=QUESTIONS[task],
        student=scale.student,
        training={"max_tokens": scale.tokens, "epochs": scale.epochs},
    )
    rows, test = read_rows(bench.data / task / "train.csv", settings), _test_rows(bench.data, task)[: scale.test]
    others = [_test_rows(bench.data, other)["text"][: scale.foreign // 3] for other in QUESTIONS if other != task]

    texts = {
        "transfer": rows.texts[scale.tuning :][: scale.transfer],
        "tuning": rows.texts[: scale.tuning],
        "test": test["text"].to_list(),
        "foreign": pl.concat(others).to_list(),
    }
    if task in CONTROLLED:
        words = " ".join(texts["foreign"]).split()
        texts |= {str(share): _shifted(texts["test"][: scale.foreign], words, share) for share in SHIFTS}
    truth = {
        "transfer": rows.truth[scale.tuning :][: scale.labelled],
        "tuning": rows.truth[: scale.tuning],
        "test": np.array(rows.labels.encode(test["label"].to_list(), task)),
    }

    # Both teachers then read what the student reads, so that neither knows more of a long text.
    texts = {role: [_cut(text, scale.tokens) for text in each] for role, each in texts.items()}

    prompts = build_prompts(rows.labels.names, [""] * len(rows.labels), settings.question)
    learner = PretrainedLearner(
        Pretrained.open(scale.student), OneLabel(rows.labels), settings.recipe, bench.hardware, prompts[0]
    )
    return Material(texts, truth, learner, prompts)


def _test_rows(data: Path, task: str) -> pl.DataFrame:
    frame = pl.read_csv(data / task / "test.csv", infer_schema=False)
    return frame[np.random.default_rng(0).permutation(len(frame))]


def _cut(text: str, tokens: int) -> str:
    return " ".join(text.split()[: tokens * 3 // 4])[: tokens * 5]


def _shifted(texts: list[str], words: list[str], share: int) -> list[str]:
    """`share` percent of the words are replaced by words of the other tasks."""
    random = np.random.default_rng(0)

    def one(word: str) -> str:
        lot, other = random.random(), words[random.integers(len(words))]
        return other if lot < share / 100 else word

    return [" ".join(map(one, text.split())) for text in texts]
