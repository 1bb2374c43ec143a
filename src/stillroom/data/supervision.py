"""The labels and a teacher's answers on the development rows, as the targets that they make together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stillroom.data.opinions import Opinions
from stillroom.data.rows import Rows
from stillroom.data.several_labels import task_of
from stillroom.data.split import Roles, assign_roles
from stillroom.data.targets import Examples, Targets


@dataclass(frozen=True)
class Answers:
    """What a teacher said. Its opinions may include rows that it refused, which are then not learned from."""

    rows: np.ndarray
    """The indices of the development rows that it was asked about, in rising order."""
    opinions: Opinions
    further_texts: Sequence[str] = ()
    """These are texts from outside the table, and perturbed rows. They only ever train."""
    further_opinions: Opinions | None = None
    replace_labels: bool = False
    """Votes say more than the one label that sums them up, so they set a row's target even where it has a label."""
    roles: Roles | None = None
    """A teacher that itself learns from the labels has fixed the rows' roles already."""

    @classmethod
    def of_no_rows(cls, classes: int) -> "Answers":
        return cls(np.zeros(0, int), Opinions.of_no_rows(classes))

    def without_refusals(self) -> "Answers":
        answered = self.opinions.answered
        kept = replace(self, rows=self.rows[answered], opinions=self.opinions[answered])
        if self.further_opinions is None:
            return kept
        answered = self.further_opinions.answered
        texts = [text for text, has_answer in zip(self.further_texts, answered, strict=True) if has_answer]
        return replace(kept, further_texts=texts, further_opinions=self.further_opinions[answered])


@dataclass(frozen=True)
class Supervision:
    rows: Rows
    answers: Answers
    roles: Roles

    @classmethod
    def of(cls, development: Rows, answers: Answers) -> "Supervision":
        answers = answers.without_refusals()
        return cls(development, answers, answers.roles or assign_roles(development, answers.rows))

    @classmethod
    def of_labels(cls, development: Rows) -> "Supervision":
        return cls.of(development, Answers.of_no_rows(len(development.labels)))

    @property
    def learned_from_labels(self) -> bool:
        """Whether the teacher was fitted to the training labels, so that its answers are no second opinion on them."""
        return self.answers.roles is not None

    def taught(self, which: np.ndarray) -> np.ndarray:
        """Mark the rows among `which` that the teacher answered."""
        return np.isin(which, self.answers.rows)

    def opinions(self, which: np.ndarray) -> Opinions:
        """Give the teacher's opinions of rows that it answered."""
        return self.answers.opinions[np.searchsorted(self.answers.rows, which)]

    def targets(self, which: np.ndarray) -> Targets:
        """A true label sets a row's mean. The teacher sets it elsewhere, and sets the disagreement everywhere."""
        targets = Targets.of_labels(np.zeros((len(which), len(self.rows.labels))), task_of(self.rows.labels).link)
        labelled = self.rows.labelled[which]
        if (taught := self.taught(which)).any():
            for name, values in Targets.of_opinions(self.opinions(which[taught])).arrays().items():
                getattr(targets, name)[taught] = values
        if self.answers.replace_labels:
            labelled &= ~taught

        targets.mean[labelled] = self.rows.label_shares(which[labelled])
        return replace(targets, labelled=labelled).weighted()

    def training(self) -> Examples:
        texts = self.rows.texts_at(self.roles.training)
        targets = self.targets(self.roles.training)
        if not self.answers.further_opinions:
            return Examples(texts, targets)
        targets += Targets.of_opinions(self.answers.further_opinions)
        return Examples([*texts, *self.answers.further_texts], targets.weighted())

    def tuning(self) -> Examples:
        return Examples(self.rows.texts_at(self.roles.tuning), self.targets(self.roles.tuning))
