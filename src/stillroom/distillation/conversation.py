"""The call that the user's LLM is asked with, as the settings or a log describe it."""

from dataclasses import replace

from stillroom.core.errors import StillroomError
from stillroom.core.labels import LabelSet
from stillroom.core.tables.columns import joined_texts
from stillroom.distillation.rows import Input
from stillroom.distillation.settings import DistillSettings
from stillroom.llm.conversation import Conversation
from stillroom.llm.wording import build_prompts

BUILT_IN_LISTING = {"before": "", "between": "; ", "after": "", "none": "none"}


def known_conversation(given: Input, settings: DistillSettings) -> Conversation | None:
    labels = given.rows.labels
    if given.logged is None:
        return conversation_of(labels, settings) if settings.endpoint else None
    known = given.logged.conversation or (conversation_of(labels, settings) if settings.prompts.templates else None)
    if known is None:
        return None
    texts = joined_texts(given.logged.frame, given.options.text_column)
    return replace(known, replies=given.logged.wording(texts, labels))


def conversation_of(labels: LabelSet, settings: DistillSettings) -> Conversation:
    """Give the call that the settings describe: the user's first template, or else the first built-in prompt."""
    model = settings.teacher_model if settings.endpoint else None
    if not settings.prompts.templates:
        replies = BUILT_IN_LISTING if labels.several else dict(zip(labels.values, labels.names, strict=True))
        return replace(Conversation.built_in(labels, settings.question, model), replies=replies)

    # The user's own prompt is sent as it is, without the labels' descriptions.
    prompt = build_prompts(labels.names, [""] * len(labels), settings.question, settings.prompts.templates)[0]
    if len(prompt.parts) > 2 and (settings.min_agreement or settings.teacher_column or labels.several):
        raise StillroomError("The prompt holds {text} more than once, so calls cannot be matched to it. Give it once.")
    return Conversation.of_prompt(prompt, None, model)
