"""Answers that an LLM or another system gave, as a column of a table or as a log that `--log` wrote."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.labels import LabelSet, label_key
from stillroom.core.progress import counted, notice, warn
from stillroom.core.tables.cells import as_text
from stillroom.core.tables.columns import find_column, label_values
from stillroom.core.tables.label_lists import Blanks, settle_blanks
from stillroom.core.tables.names import matching
from stillroom.labelling.rows import UNASKED, UNTOLD, keys_of
from stillroom.llm import log
from stillroom.llm.conversation import Conversation, split_call, usual_conversation, usual_replies
from stillroom.llm.listed_replies import bare_list, reader_of
from stillroom.llm.replies import Reply, bare_label

MOST_IN_SENTENCES = 0.2
MOST_REPEATS = 0.05
TRUTH_VALUES = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


@dataclass(frozen=True)
class LoggedTable:
    frame: pl.DataFrame
    """The table's other columns. In a log of calls, the texts have lost the prompt around them."""
    column: str
    replies: list[str | None]
    random: np.ndarray
    """This marks the rows that no model chose to send."""
    conversation: Conversation | None

    def spellings(self, source: str, several: bool) -> list[str | None]:
        """Give the labels, or the lists of them, that the replies spell out by themselves."""
        given = [reply for reply in self.replies if reply and reply != log.NO_ANSWER]
        bare = {reply: (bare_list if several else bare_label)(reply) for reply in set(given)}
        if sum(bare[reply] is None for reply in given) > MOST_IN_SENTENCES * len(given) or not given:
            found = f'such as "{next(reply for reply in given if bare[reply] is None)[:80]}"' if given else "or empty"
            raise StillroomError(
                f'The answers in "{self.column}" of {source} are no bare labels, {found}.'
                " List the labels with --labels."
            )
        return [bare[reply] for reply in given]

    def answers(self, labels: LabelSet) -> np.ndarray:
        """Give each row's label, or `UNTOLD` where its reply names none, or `UNASKED` where it has no reply."""
        reader = reader_of(labels)
        named = {reply: reader.named(Reply(reply)) for reply in set(self.replies) if reply}
        codes = {reply: UNTOLD if label is None else label for reply, label in named.items()}
        return labels.array(codes[reply] if reply else UNASKED for reply in self.replies)

    def wording(self, texts: Sequence[str], labels: LabelSet) -> dict[str, str]:
        """Give the reply that each label has here. `texts` are the rows' own."""
        answers = zip(texts, self.answers(labels).tolist(), self.replies, strict=True)
        return usual_replies(((text, label, reply) for text, label, reply in answers if reply and label >= 0), labels)


def warn_of_repeats(texts: list[str]) -> None:
    repeats = len(texts) - len(set(keys_of(texts)))
    if repeats > MOST_REPEATS * len(texts):
        warn(
            f"{repeats:,} of the {len(texts):,} logged rows repeat an earlier text. The certificate counts each text"
            " once, so a common text that is answered otherwise can lower the agreement on your calls far more."
            " `serve --audit` measures it call by call."
        )


def find_logged(
    frame: pl.DataFrame,
    wanted: str | None,
    source: str,
    labels: LabelSet | None,
    known: Conversation | None = None,
    several: bool = False,
    blanks: Blanks = "auto",
) -> LoggedTable | None:
    """Take the column `wanted` or, in a log of calls, its answers. Calls that are not the `known` one are left out."""
    is_log = all(matching(frame.columns, name) for name in log.COLUMNS)
    if wanted is None and not is_log:
        return None
    column = find_column(frame, wanted or log.ANSWER, source, "--teacher-column")

    conversation = None
    if is_log:
        frame, conversation = _calls_of_one_prompt(frame, column, source, labels, known, several)
    blank = log.NO_ANSWER if is_log else None  # Every row of a log of calls was asked.
    replies = [cell if cell and cell.strip() else blank for cell in as_text(frame[column])]
    if several:
        replies = settle_blanks(replies, blanks, f'the column "{column}"', set())
    marks = matching(frame.columns, log.RANDOM)
    random = _truth_values(frame, marks[0], source) if marks else np.ones(len(frame), bool)
    return LoggedTable(frame.drop(column, *marks), column, replies, random, conversation)


def _calls_of_one_prompt(
    frame: pl.DataFrame, column: str, source: str, labels: LabelSet | None, known: Conversation | None, several: bool
) -> tuple[pl.DataFrame, Conversation]:
    request_column, text_column = (matching(frame.columns, name)[0] for name in (log.REQUEST, log.TEXT))
    requests = _requests(as_text(frame[request_column]).to_list(), source)
    messages = as_text(frame[text_column]).fill_null("").to_list()

    conversation = known if known and known.logged else None
    if conversation is None:
        replies = as_text(frame[column]).fill_null("").to_list()
        reader = reader_of(labels) if labels else None
        bare = bare_list if several else bare_label
        names_one = {each: (reader.named(Reply(each)) if reader else bare(each)) is not None for each in set(replies)}
        rows = [row for row, reply in enumerate(replies) if names_one[reply]] or range(len(replies))
        conversation = usual_conversation([requests[row] for row in rows], [messages[row] for row in rows])

    texts = pl.Series(text_column, list(map(conversation.text_of, requests, messages)), pl.String)
    if texts.null_count() == len(texts):
        raise StillroomError(
            f"No call in {source} has the prompt that the model was distilled from. Distil on this log."
        )
    if texts.null_count():
        notice(f"Left out {counted(texts.null_count(), 'call')} with another prompt, model or settings.")
    return frame.with_columns(texts).drop(request_column).filter(texts.is_not_null()), conversation


def _requests(cells: Sequence[str | None], source: str) -> list[str]:
    """Spell each request as the server does, since a spreadsheet or a reader of JSON may have respelled it."""
    spelled = {}
    for cell in set(cells):
        try:
            call = split_call(json.loads(cell or ""))
        except ValueError:
            call = None
        if call is None:
            raise StillroomError(
                f'{source} has no chat request under "{log.REQUEST}" in data row {cells.index(cell) + 1:,}. Delete that'
                " row, or the column."
            )
        spelled[cell] = call[0]
    return [spelled[cell] for cell in cells]


def _truth_values(frame: pl.DataFrame, column: str, source: str) -> np.ndarray:
    cells = [label_key(cell or "") for cell in label_values(frame, column)]
    if odd := [row for row, cell in enumerate(cells) if cell not in TRUTH_VALUES]:
        raise StillroomError(
            f'{source} has "{cells[odd[0]]}" under "{column}" in data row {odd[0] + 1:,}. Give true or false.'
        )
    return np.array([TRUTH_VALUES[cell] for cell in cells], bool)
