"""A document as a model's tokens, and which of those are the assistant's."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.modeling.pretrained import Pretrained
from stillroom.pretraining.layouts import ASSISTANT, Conversation, Document, Message, Pair

SEPARATOR = "<|endoftext|>"
STAND_IN = "\ue000"  # No text is expected to hold this private character.
_MARKS_REPLIES = re.compile(r"\{%-?\s*generation\s*-?%\}")


class Tokenised(NamedTuple):
    ids: list[int]
    trained: np.ndarray
    """For each token, whether the loss counts it."""


def spelled(model: Pretrained, document: Document) -> str:
    document = _as_read_by(model, document)
    if isinstance(document, Conversation):
        return _rendered(model, document, tokenize=False)
    return document if isinstance(document, str) else document.prompt + document.completion


def own_words(document: Document) -> str:
    """Give its text without what any model's template adds."""
    if isinstance(document, Conversation):
        return "".join(str(message["content"]) for message in document.messages)
    return document if isinstance(document, str) else document.prompt + document.completion


def start_token(tokenizer: Any) -> int:
    """What came before a document when the model was pretrained. A chat model's `bos_token` may only open a turn."""
    added = tokenizer.bos_token_id in tokenizer("a").input_ids[:1]
    separator = None if added else tokenizer.backend_tokenizer.token_to_id(SEPARATOR)
    return next(token for token in (separator, tokenizer.bos_token_id, tokenizer.eos_token_id) if token is not None)


def special_words(tokenizer: Any) -> tuple[str, ...]:
    return tuple(token.content for token in tokenizer.added_tokens_decoder.values() if token.special)


def tokenised(
    model: Pretrained, batch: Sequence[Document], closed: bool, replies: bool = False, rendered: bool = False
) -> list[Tokenised]:
    """A text follows the start token, and the end token follows it if `closed`. A conversation gets neither.

    With `replies`, only the replies of a conversation or a pair are trained. With `rendered`, the special tokens in a
    text are those tokens, and one that stands at either end takes the place of the start or the end token.
    """
    tokenizer = model.tokenizer
    start = start_token(tokenizer)
    special = special_words(tokenizer) if rendered else ()
    batch = [_as_read_by(model, document) for document in batch]
    texts = [spelled(model, document) for document in batch]

    rows = []
    for document, text, encoding in zip(batch, texts, _encoded(model, batch, texts, replies, rendered), strict=True):
        trained = np.ones(len(encoding), bool)
        if replies and not isinstance(document, str):
            trained = _replies_among(model, document, text, np.reshape(encoding.offsets, (-1, 2)))
        plain = not isinstance(document, Conversation)
        before = [start] * (plain and not text.startswith(special))
        after = [tokenizer.eos_token_id] * (plain and closed and not text.rstrip().endswith(special))
        trained = np.r_[np.zeros(len(before), bool), trained, np.ones(len(after), bool)]
        rows.append(Tokenised([*before, *encoding.ids, *after], trained))
    return rows


def _encoded(
    model: Pretrained, batch: Sequence[Document], texts: list[str], offsets: bool, rendered: bool
) -> list[Any]:
    core = model.tokenizer.backend_tokenizer
    core.no_truncation()
    core.no_padding()
    encode = core.encode_batch if offsets else core.encode_batch_fast
    found: dict[int, Any] = {}
    for plain in (True, False):
        chosen = [index for index, document in enumerate(batch) if isinstance(document, Conversation) != plain]
        core.encode_special_tokens = plain and not rendered  # A text that says "</s>" is only text.
        found |= zip(chosen, encode([texts[index] for index in chosen], add_special_tokens=False), strict=True)
    return [found[index] for index in range(len(batch))]


def _as_read_by(model: Pretrained, document: Document) -> Document:
    if isinstance(document, Conversation) and document.may_be_plain and not model.tokenizer.chat_template:
        *asked, reply = (str(message["content"]) for message in document.messages)
        return Pair("\n\n".join([*asked, ""]), reply)
    return document


def _rendered(model: Pretrained, conversation: Conversation, **options: Any) -> Any:
    if not model.tokenizer.chat_template:
        raise StillroomError(
            f"The corpus has conversations, and {model.name} has no chat template. Choose a chat model, or a column of"
            " plain texts with --text-column."
        )
    try:
        return model.tokenizer.apply_chat_template(conversation.messages, tools=conversation.tools, **options)
    except Exception as error:  # A template is a program, and may raise anything.
        raise StillroomError(
            f"The chat template of {model.name} refuses the conversation {json.dumps(conversation.messages)[:120]}:"
            f" {error}. Correct it, or take it out."
        ) from error


def _replies_among(model: Pretrained, document: Conversation | Pair, text: str, offsets: np.ndarray) -> np.ndarray:
    """Mark each token that has a character of a reply, and each that the template itself marks as generated."""
    if isinstance(document, Pair):
        return offsets[:, 1] > len(document.prompt)

    marked = np.zeros(len(offsets), bool)
    spans = list(_reply_spans(model, document, text))
    for start, end, closed in spans:
        # The end of turn may share its last characters with the next turn's opening, so only its whole tokens count.
        in_turn = (offsets[:, 0] < min(end + 1, closed)) | (offsets[:, 1] <= closed)
        marked |= (offsets[:, 1] > start) & in_turn
    if spans and _MARKS_REPLIES.search(model.tokenizer.get_chat_template(tools=document.tools)):
        own = np.array(
            _rendered(model, document, return_dict=True, return_assistant_tokens_mask=True)["assistant_masks"]
        )
        runs = np.cumsum(own == 0)  # A run of marks is taken whole if it touches a reply, and so not in a prompt.
        marked |= (own == 1) & np.isin(runs, runs[marked & (own == 1)])
    return marked


def _reply_spans(model: Pretrained, conversation: Conversation, text: str) -> Iterator[tuple[int, int, int]]:
    """Yield where each reply starts, where it ends, and where its end of turn does.

    A reply is what changes in the text when its message gives way to a stand-in.
    Rendering each beginning of the conversation would not do, since some templates write the last turn otherwise.
    """

    def around(messages: list[Message]) -> tuple[str, str]:
        before, found, after = _rendered(model, replace(conversation, messages=messages), tokenize=False).partition(
            STAND_IN
        )
        if not found:
            raise StillroomError(
                f"The chat template of {model.name} does not show an assistant's words. Drop --train-on replies."
            )
        return before, after

    messages = conversation.messages
    stand_in = {"role": ASSISTANT, "content": STAND_IN}
    end_of_turn = None
    for place in range(conversation.given, len(messages)):
        if messages[place]["role"] == ASSISTANT and messages[place].get("weight", 1):  # A weight of 0 is OpenAI's form.
            if end_of_turn is None:
                last_words = around([*messages[:place], stand_in])[1]
                end_of_turn = "".join(last_words.partition(model.tokenizer.eos_token)[:2])
            before, after = around([*messages[:place], stand_in, *messages[place + 1 :]])
            start = _shared(text, before)
            end = max(start, len(text) - _shared(text[::-1], after[::-1]))
            closing = text[end : end + _shared(text[end:], end_of_turn)]
            yield start, end, end + len(closing.rstrip() or closing)


def _shared(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071 (These are no paths.)
