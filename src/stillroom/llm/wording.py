"""What the teacher is asked: the built-in paraphrases, the user's own prompts, and few-shot examples."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stillroom.core.errors import StillroomError

INSTRUCTION = "Reply with exactly one of the labels, and nothing else."  # A chat model reads this first.

# These take the place of the instruction and the paraphrases where a row may have several labels.
LIST_INSTRUCTION = "Reply with every label that holds, with ; between them, and nothing else. If none does, reply: none"
LIST_PROMPT = "{text}\n\n{question} Options: {labels}"
LIST_QUESTION = "Which labels fit this text?"

# Each is a layout and the question that it asks when the user gives none. They are short on purpose: on short texts,
# most of a teacher's time goes to reading the instruction.
PARAPHRASES = (
    ("{text}\n\n{question} Options: {labels}", "Which label fits this text?"),
    ("{question} {choice}?\n\n{text}", "How would you classify this text?"),
    ("Text: {text}\n\n{question} Answer {choice}.", "Which one fits best?"),
    ("{question} Choose from: {labels}.\n\nText: {text}", "Categorize the text."),
    ('"{text}"\n\n{question} {choice}?', "Which best describes this?"),
    ("Labels: {labels}\nText: {text}\n\n{question}", "Which label is right?"),
    ("{text}\n\nQuestion: {question} Choices: {labels}", "Which category is this in?"),
    ("{question} Reply with {choice}.\n\n{text}", "Classify the following."),
    ("Read this: {text}\n\n{question} Pick one: {choice}.", "How is it best described?"),
)
_FIELD = re.compile(r"\{(text|question|labels|choice)\}")


@dataclass(frozen=True)
class Prompt:
    parts: tuple[str, ...]
    """The instruction, split where the text goes."""

    def around(self, text: str) -> str:
        return text.join(self.parts)

    def __str__(self) -> str:
        return self.around("{text}")


def build_prompts(
    names: Sequence[str], descriptions: Sequence[str], question: str | None, templates: Sequence[str] = ()
) -> list[Prompt]:
    """Fill the user's templates, or else the built-in ones. Any other braces, anywhere, stay as they are."""
    for template in templates:
        if "{text}" not in template:
            raise StillroomError(f'The prompt "{template}" has no {{text}}. Put {{text}} where each row\'s text goes.')
        if "{question}" in template and not question:
            raise StillroomError(f'The prompt "{template}" uses {{question}}. Give one with --question.')

    glossary = "".join(f"{name}: {meaning}\n" for name, meaning in zip(names, descriptions, strict=True) if meaning)
    prompts = []
    for layout, usual in [(template, "") for template in dict.fromkeys(templates)] or PARAPHRASES:
        fields = {
            "question": question or usual,
            "labels": ", ".join(names),
            "choice": f"{', '.join(names[:-1])} or {names[-1]}",
        }
        first, *rest = (_filled(part, fields) for part in layout.split("{text}"))
        prompts.append(Prompt((f"{glossary}\n{first}" if glossary else first, *rest)))
    return prompts


def _filled(part: str, fields: dict[str, str]) -> str:
    return _FIELD.sub(lambda match: fields[match[1]], part)
