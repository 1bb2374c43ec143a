"""One call for each text, in the user's own conversation, with each label cached as soon as it arrives."""

import json
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.hashing import fingerprint
from stillroom.core.labels import LabelSet
from stillroom.llm import cache
from stillroom.llm.chat import Chat, Stopped, estimated_tokens
from stillroom.llm.completions import Refused
from stillroom.llm.conversation import Body, Conversation, usual_replies
from stillroom.llm.listed_replies import reader_of
from stillroom.llm.settings import RemoteSettings

NAMED_NONE = -1
REST_SECONDS = 10.0  # After a failure, texts fail at once for this long, so that a dead server does not stall a table.


class Said(NamedTuple):
    label: int | None
    """The answer's code. It is `NAMED_NONE` if the reply named no label or was refused, and None if there was no
    reply."""
    reply: str | None = None
    """It is None for an answer from the cache, which holds no text."""
    tokens: tuple[int, int] = (0, 0)
    paid: bool = False


class Asker:
    """It may be shared between threads."""

    def __init__(
        self, chat: Chat, conversation: Conversation, model: str | None, labels: LabelSet, remote: RemoteSettings
    ) -> None:
        """`model` takes the place of the conversation's own. If neither names one, the server must have only one."""
        self.chat = chat
        self.conversation = conversation
        self.model = model or conversation.body("").get("model") or chat.only_model()
        self.reader = reader_of(labels)
        self.several = labels.several
        self.pool = ThreadPoolExecutor(remote.concurrency)
        self.max_tokens = remote.max_tokens
        self.failure: StillroomError | None = None
        self._identity = fingerprint(
            "labels" if labels.several else "label", chat.url, chat.extra_body, labels.names, labels.values
        )
        self._rests_until = 0.0

    def body(self, text: str) -> Body:
        body = self.conversation.body(text) | {"model": self.model}
        if self.max_tokens:
            body.pop("max_completion_tokens", None)
            body["max_tokens"] = self.max_tokens
        return body if self.conversation.logged else body | {"temperature": 0}

    def cached(self, texts: Sequence[str]) -> list[Said | None]:
        found = cache.recall([self._key(text) for text in texts])
        return [each and self._restored(each[0]) for each in found]

    def ask(self, texts: Sequence[str], afresh: Collection[str] = ()) -> Iterator[Said]:
        """Yield each text's answer, in order. Copies of a text share one call. Those in `afresh` skip the cache."""
        known = dict(zip(texts, self.cached(texts), strict=True)) | dict.fromkeys(afresh)
        calls = {text: self.pool.submit(self.call, text) for text, said in known.items() if said is None}
        try:
            for text in texts:
                said = known[text] or calls[text].result()
                known[text] = said._replace(paid=False)
                yield said
        finally:  # The calls under way are paid for, so they finish and are stored.
            for call in calls.values():
                call.cancel()

    def call(self, text: str) -> Said:
        start = time.monotonic()
        if start < self._rests_until:
            return Said(None)
        body = self.body(text)
        try:
            reply = self.chat.complete(body)
        except Refused as refusal:
            if not refusal.lasting:
                return Said(None)
            said = Said(NAMED_NONE, "", paid=True)
        except StillroomError as error:
            self.failure = error
            self._rests_until = time.monotonic() + REST_SECONDS
            return Said(None)
        except Stopped:
            return Said(None)
        else:
            label = self.reader.named(reply)
            tokens = (reply.tokens_in or estimated_tokens(body["messages"]), reply.tokens_out or 1)
            said = Said(NAMED_NONE if label is None else label, reply.text, tokens, paid=True)
        cache.remember([self._key(text)], self._stored(said)[None], time.monotonic() - start)
        return said

    def wording(self, texts: Sequence[str], said: Sequence[Said], labels: LabelSet) -> dict[str, str]:
        """Give the reply that each label has. A cached answer has no words, so the result is cached too.

        It is renewed only by more replies than it was learned from.
        """
        answers = [
            (text, each.label, each.reply)
            for text, each in zip(texts, said, strict=True)
            if each.reply and each.label is not None and each.label != NAMED_NONE
        ]
        key = fingerprint("wording", self._key(""))
        (stored,) = cache.recall([key])
        count, wording = json.loads(stored[0].astype(np.uint8).tobytes()) if stored else (0, {})
        if len(answers) > count:
            wording = usual_replies(answers, labels)
            cache.remember([key], np.frombuffer(json.dumps([len(answers), wording]).encode(), np.uint8)[None], 0.0)
        return wording

    def close(self) -> None:
        self.chat.stop.set()
        self.pool.shutdown(cancel_futures=True)

    def _stored(self, said: Said) -> np.ndarray:
        """The cache holds float32, so a code of several labels is stored as 0, with its bytes after the tokens."""
        assert said.label is not None
        if not self.several or said.label == NAMED_NONE:
            return np.array([said.label, *said.tokens])
        return np.array([0, *said.tokens, *said.label.to_bytes(said.label.bit_length() // 8 + 1, "little")])

    def _restored(self, stored: np.ndarray) -> Said:
        label, tokens_in, tokens_out, *code = map(int, stored)
        return Said(label + int.from_bytes(code, "little"), None, (tokens_in, tokens_out))

    def _key(self, text: str) -> str:
        return fingerprint(self._identity, self.body(text))
