"""The user's table as distinct texts, in a seeded random order, with whatever labels and votes they have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from stillroom.core.hashing import text_hashes
from stillroom.core.labels import LabelSet
from stillroom.core.progress import counted, notice, warn
from stillroom.core.tables.columns import joined_texts
from stillroom.data.task import NO_LABEL

FEWEST_ROWS = 10
LONGEST_WORD = 12  # Texts with more characters than this to a space, on average, are not made of words.
SAMPLED_ROWS = 1000


@dataclass(frozen=True)
class Counts:
    """The sizes of the whole table. They do not say what any row's label is, so every part of it carries them."""

    rows: int
    labelled: int
    labelled_in_table: int
    """This leaves out the labels that only annotations give."""
    labels_in_use: int
    voted: int
    picked: int = 0

    @property
    def sampled(self) -> int:
        """The number of labels that may be a random sample."""
        return self.labelled - self.picked


@dataclass(frozen=True, kw_only=True)
class Rows:
    source: str
    labels: LabelSet
    counts: Counts
    texts: list[str]
    cells: pl.DataFrame
    """The text columns as the user has them."""
    positions: np.ndarray
    """Where each text stands in the table, from 1. It is 0 for a text that only the annotations hold."""
    draws: np.ndarray
    """A uniform number from 0 to 1 for each text. It depends on the text alone, and not on its place in the order."""
    truth: np.ndarray
    """The code of each text's first answer, or `NO_LABEL`."""
    picked: np.ndarray
    """This marks the texts that were labelled because a model picked them. They are no random sample."""
    conflicts: dict[str, list[int]]
    """Every label of each text whose copies disagree."""
    votes: np.ndarray | None = None
    """The counts `[rows, classes]`, if votes teach."""
    logged: np.ndarray | None = None
    """Each text's first logged answer, if those teach. It is `NO_LABEL` where there is none, or it names no label."""
    replied: np.ndarray | None = None
    """This marks the rows with a logged answer, whether or not it names a label."""
    unsampled: Sequence[tuple[str, int]] = ()
    """Logged texts that are no random sample, each with its answer. None of them is a row."""
    demonstrations: Sequence[tuple[str, str]] = ()
    """The few-shot texts, each with its label's name."""
    transfer: Sequence[str] = ()
    """Further distinct texts, in a seeded order. None of them is a row or a demonstration."""

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, which: np.ndarray) -> "Rows":
        """Give the rows at the indices `which`. They hold no label, vote or text of the others."""
        texts = self.texts_at(which)
        return replace(
            self,
            texts=texts,
            cells=self.cells[which],
            positions=self.positions[which],
            draws=self.draws[which],
            truth=self.truth[which],
            picked=self.picked[which],
            conflicts={text: self.conflicts[text] for text in texts if text in self.conflicts},
            votes=None if self.votes is None else self.votes[which],
            logged=None if self.logged is None else self.logged[which],
            replied=None if self.replied is None else self.replied[which],
        )

    @property
    def labelled(self) -> np.ndarray:
        return self.truth != NO_LABEL

    @property
    def sampled(self) -> np.ndarray:
        """Mark the labels that may be a random sample."""
        return self.labelled & ~self.picked

    @property
    def wordless(self) -> bool:
        """Whether the texts, like DNA, have too few spaces to be made of words."""
        texts = self.texts[:SAMPLED_ROWS]
        return sum(map(len, texts)) > LONGEST_WORD * sum(len(text.split()) for text in texts)

    def texts_at(self, which: np.ndarray) -> list[str]:
        return [self.texts[row] for row in which]

    def without_labels(self, where: np.ndarray | bool = True) -> "Rows":
        """Give these rows with no label where the mask `where` is true."""
        truth = np.where(where, NO_LABEL, self.truth)
        kept = (self.texts[row] for row in np.flatnonzero(truth != NO_LABEL))
        conflicts = {text: self.conflicts[text] for text in kept if text in self.conflicts}
        return replace(self, truth=truth, conflicts=conflicts)

    def unlabelled(self) -> "Rows":
        """Give these rows as if the table had no labels at all."""
        counts = replace(self.counts, labelled=0, labelled_in_table=0, labels_in_use=0, picked=0)
        return replace(self.without_labels(), counts=counts, picked=np.zeros(len(self), bool))

    def label_shares(self, which: np.ndarray) -> np.ndarray:
        """Give `[rows, classes]` for labelled rows. Copies that disagree share the row between their labels."""
        shares = self.labels.indicators(self.truth[which]).astype(float)
        for index, text in enumerate(self.texts_at(which)):
            if given := self.conflicts.get(text):
                shares[index] = self.labels.indicators(self.labels.array(given)).mean(0)
        return shares


def unseen_texts(texts: Sequence[str], seed: int, *parts: Rows) -> list[str]:
    """Give the distinct texts that all `parts` lack, in a seeded order, so that no held-out text is trained on."""
    known = [""]
    for rows in parts:
        known += [*rows.texts, *rows.transfer, *(text for text, _ in (*rows.demonstrations, *rows.unsampled))]
    hashes, first = np.unique(text_hashes(texts, seed), return_index=True)
    return [texts[index] for index in first[~np.isin(hashes, text_hashes(known, seed))]]


def distinct_rows(
    *,
    source: str,
    labels: LabelSet,
    cells: pl.DataFrame,
    codes: np.ndarray,
    picked: np.ndarray,
    table_rows: int,
    votes: np.ndarray | None,
    demonstrations: Sequence[tuple[str, str]],
    seed: int,
    logged: np.ndarray | None = None,
    replied: np.ndarray | None = None,
) -> Rows:
    """Merge the copies of each text. `cells`, `codes` and `picked` hold `table_rows` rows, and then annotations."""
    texts = joined_texts(cells, cells.columns)
    if empty := texts[:table_rows].count(""):
        notice(f"Left out {counted(empty, 'row')} with no text.")

    # The teacher has been told the demonstrations' answers, so they can measure nothing.
    hashes = text_hashes(texts, seed)
    usable = np.flatnonzero(~np.isin(hashes, text_hashes(["", *(text for text, _ in demonstrations)], seed)))
    _, first, group = np.unique(hashes[usable], return_index=True, return_inverse=True)
    kept = usable[first]

    if absent := int(((kept >= table_rows) & (codes[kept] != NO_LABEL)).sum()):
        warn(f"The table lacks {counted(absent, 'annotated text')}. They are used as further labelled rows.")

    in_table: dict[int, list[int]] = {}
    annotated: dict[int, list[int]] = {}
    for index in np.flatnonzero(codes[usable] != NO_LABEL):
        row = usable[index]
        (in_table if row < table_rows else annotated).setdefault(int(group[index]), []).append(int(codes[row]))
    given = in_table | {row: each[-1:] for row, each in annotated.items()}  # An annotation corrects what came before.

    truth = labels.array([NO_LABEL] * len(kept))
    truth[list(given)] = labels.array(each[0] for each in given.values())

    # A text that any random sample has labelled belongs to that sample.
    only_picked = truth != NO_LABEL
    only_picked[group[(codes[usable] != NO_LABEL) & ~picked[usable]]] = False

    own = np.flatnonzero(usable < table_rows)
    pooled_votes = None
    if votes is not None:
        pooled_votes = np.zeros((len(kept), len(labels)))
        np.add.at(pooled_votes, group[own], votes[usable[own]])
        pooled_votes[list(annotated)] = 0  # An annotation overrules the raters.

    # An LLM agrees with the majority of its answers more often than with one, so only the first counts.
    first_logged = None
    if logged is not None and replied is not None:
        own = own[replied[usable[own]]]
        asked, earliest = np.unique(group[own], return_index=True)
        first_logged = labels.array([NO_LABEL] * len(kept))
        first_logged[asked] = logged[usable[own[earliest]]]
        replied = np.isin(np.arange(len(kept)), asked)

    return Rows(
        source=source,
        labels=labels,
        counts=Counts(
            rows=len(kept),
            labelled=len(given),
            labelled_in_table=len(in_table),
            labels_in_use=len({each[0] for each in given.values()}),
            voted=0 if pooled_votes is None else int(pooled_votes.any(1).sum()),
            picked=int(only_picked.sum()),
        ),
        texts=[texts[row] for row in kept],
        cells=cells[kept],
        positions=np.where(kept < table_rows, kept + 1, 0),
        draws=hashes[kept] % 2**32 / 2**32,  # The low bits set the draw, and the high bits set the order.
        truth=truth,
        picked=only_picked,
        conflicts={texts[kept[row]]: each for row, each in given.items() if len(set(each)) > 1},
        votes=pooled_votes,
        logged=first_logged,
        replied=replied,
        demonstrations=demonstrations,
    )
