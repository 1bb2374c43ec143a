"""Multiple choice, scored as lm-eval scores ARC: the choice that the model finds likeliest is its answer."""

from dataclasses import dataclass

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.modeling.pretrained import Pretrained
from stillroom.pretraining.batches import Piece
from stillroom.pretraining.probes.measures import Measure
from stillroom.pretraining.probes.questions import Question
from stillroom.pretraining.probes.reader import Reader


@dataclass(frozen=True)
class Choices:
    name: str
    questions: list[Question]

    def measure(self, reader: Reader) -> list[Measure]:
        plain, normalised = [], []
        for question, nats in zip(self.questions, self.nats(reader), strict=True):
            plain.append(nats.argmin() == question.answer)
            normalised.append((nats / list(map(len, question.choices))).argmin() == question.answer)
        ids = [question.id for question in self.questions]
        return [Measure.share(self.name, "acc", ids, plain), Measure.share(self.name, "acc_norm", ids, normalised)]

    def nats(self, reader: Reader) -> list[np.ndarray]:
        """Of each choice of each question."""
        ends = np.cumsum([len(question.choices) for question in self.questions])
        return np.split(reader.nats(self.pieces(reader.source), f"Answering {self.name}"), ends[:-1])

    def pieces(self, model: Pretrained) -> list[Piece]:
        return [
            continued(model, f"Question: {question.text}\nAnswer:", f" {choice}")
            for question in self.questions
            for choice in question.choices
        ]


def prompted(model: Pretrained, text: str) -> list[int]:
    """With the start token if the tokenizer adds one, and never with the end token."""
    model.tokenizer.backend_tokenizer.no_truncation()
    ids = model.tokenizer(text).input_ids
    return ids[:-1] if len(ids) > 1 and ids[-1] == model.tokenizer.eos_token_id else ids


def continued(model: Pretrained, prompt: str, answer: str) -> Piece:
    """The two are tokenised together. A prompt that is too long loses its start."""
    context = prompted(model, prompt)
    ending = prompted(model, prompt + answer)[len(context) :]
    if len(ending) > model.context:
        raise StillroomError(f'The choice "{answer[1:40]}…" is longer than {model.name} can read. Shorten it.')
    tokens = np.array(context + ending)[-model.context - 1 :]
    return Piece(tokens, given=len(tokens) - 1 - len(ending))
