"""`--fallback`: the rows that the model sets aside go to an LLM, and so does a random share of the others."""

import threading
from collections.abc import Collection, Sequence

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.hashing import text_hashes
from stillroom.core.labels import LabelSet
from stillroom.core.progress import counted, warn
from stillroom.inference.classifier import Engine
from stillroom.inference.settings import FallbackSettings
from stillroom.inference.verdict import percent
from stillroom.llm.asking import NAMED_NONE, Asker, Said
from stillroom.llm.chat import Chat
from stillroom.llm.conversation import Conversation, split_call
from stillroom.llm.log import SHORTEST_KEY, CallLog
from stillroom.trust.certificate import Certificate
from stillroom.trust.watch import Watch

ANSWERED_BY = "answered_by"
STUDENT = "student"
FALLBACK = "fallback"
FAILED = "fallback failed"
NO_LABEL_NAMED = "fallback named no label"
AUDIT_SEED = -100  # No other use of a text's hash has this seed.


class Audit:
    """Agreement with the LLM on a random sample of all the rows. It may be shared between threads."""

    def __init__(self, certificate: Certificate, labels: LabelSet) -> None:
        """Only a certificate of agreement says how often the LLM may differ, so only such a one can raise an alarm."""
        limits = {claim.measure: claim.limit for claim in certificate.claims if claim.label is None}
        promised = certificate.against == "teacher" and bool(limits)
        self.of_all_rows = "agreement" in limits or not promised
        self.watch = Watch(limits["agreement" if self.of_all_rows else "error"] if promised else 1.0)
        self._labels = labels
        self._lock = threading.Lock()

    @property
    def agreement(self) -> float | None:
        return 1 - self.watch.losses / self.watch.rows if self.watch.rows else None

    def add(self, own: int | None, theirs: int) -> None:
        """`own` is None for a row that was set aside, whose final answer is the LLM's."""
        if own is None and not self.of_all_rows:
            return
        loss = 0.0 if own is None else self._labels.distance(own, theirs)
        with self._lock:
            was_alarmed = self.watch.alarmed
            self.watch.add(loss > 0 if self.of_all_rows else loss)  # Agreement means the very same answer.
            if self.watch.alarmed and not was_alarmed:
                warn(
                    f"Agreement with the LLM has fallen under {percent(1 - self.watch.limit)}, going by"
                    f" {counted(self.watch.rows, 'audited row')}. The certificate no longer holds. Distil again on a"
                    " recent log."
                )


class Fallback:
    def __init__(self, engine: Engine, settings: FallbackSettings, log: CallLog | None, patient: bool) -> None:
        """One that is not `patient` gives up on a call soon, since somebody is waiting for it."""
        assert settings.fallback is not None
        self.labels = engine.manifest.labels
        self.share = settings.audit
        self.audit = Audit(engine.policy.certificate, self.labels)
        self.log = log
        self.conversation = engine.manifest.conversation or _usual_conversation(engine)
        self._settings = settings
        self._chat = Chat.of(
            settings.fallback, settings.remote, flags=("--fallback", "--fallback-model"), patient=patient
        )
        self._asker: Asker | None = None
        self._audited: set[int] = set()
        self._warned: set[str] = set()

    @property
    def asker(self) -> Asker:
        """It is made when it is first needed, since that may ask the server for its model."""
        if self._asker is None:
            model = self._settings.fallback_model
            self._asker = Asker(self._chat, self.conversation, model, self.labels, self._settings.remote)
        return self._asker

    def ask(self, texts: Sequence[str], afresh: Collection[str] = ()) -> list[Said]:
        if not texts:
            return []
        try:
            said = list(self.asker.ask(texts, afresh))
            failure = self.asker.failure
        except StillroomError as error:  # The server did not name its model, or the cache cannot be used.
            said = [Said(None)] * len(texts)
            failure = error
        if failure and str(failure) not in self._warned:
            self._warned.add(str(failure))
            warn(f"Some rows get no answer from the fallback. {failure}")
        return said

    def complete(self, texts: Sequence[str], columns: pl.DataFrame) -> pl.DataFrame:
        """Give a table's predictions with the final answers. The texts' hashes draw the audit, so a rerun is free."""
        hashes = text_hashes(texts, AUDIT_SEED)
        drawn = hashes / 2.0**64 < self.share
        rows = columns.select("prediction", "abstain", "reason").to_dicts()
        sent = [index for index, row in enumerate(rows) if texts[index] and (drawn[index] or row["abstain"])]
        for row in rows:
            row[ANSWERED_BY] = None if row["abstain"] else STUDENT

        for index, said in zip(sent, self.ask([texts[index] for index in sent]), strict=True):
            first_time = drawn[index] and hashes[index] not in self._audited  # Copies are not independent.
            if first_time:
                self._audited.add(hashes[index])
            self.settle(rows[index], texts[index], said, bool(drawn[index]), audited=bool(first_time))
        final = {"prediction": columns["prediction"].dtype, "reason": pl.String(), ANSWERED_BY: pl.String()}
        return columns.with_columns(pl.Series(name, [row[name] for row in rows], kind) for name, kind in final.items())

    def settle(self, row: dict, text: str, said: Said, random: bool, audited: bool, distrusted: bool = False) -> None:
        """Put what the LLM said into a row of predictions. The guess of a `distrusted` model is never final."""
        own = None if row["abstain"] else self.labels.code(row["prediction"])
        if said.label is not None:
            self._record(text, said, random)
            if audited:
                self.audit.add(own, said.label)

        if said.label is not None and said.label != NAMED_NONE:
            row.update({"prediction": self.labels.answer(said.label), ANSWERED_BY: FALLBACK})
        elif own is None or distrusted:
            row.update(
                {"prediction": None, "reason": FAILED if said.label is None else NO_LABEL_NAMED, ANSWERED_BY: None}
            )

    def close(self) -> None:
        if self._asker:
            self._asker.close()

    def _record(self, text: str, said: Said, random: bool) -> None:
        """An answer from the cache may be old, so it is not logged as if it were new."""
        if self.log and said.paid and (call := split_call(self.asker.body(text))):
            self.log.add(*call, self._chat.without_keys(said.reply or "", SHORTEST_KEY), random)


def _usual_conversation(engine: Engine) -> Conversation:
    labels = engine.manifest.labels
    if engine.policy.certificate.goal.is_agreement:
        warn(
            "The model does not know the prompt behind its logged answers, so the fallback gets a built-in one, and may"
            " answer otherwise. To store yours, distil with --prompts.templates."
        )
    return Conversation.built_in(labels)
