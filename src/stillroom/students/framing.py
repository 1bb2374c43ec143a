"""The prompt that a student reads around a text, and the tokens that a causal student answers with.

The prompt is written into the tokenizer as the tokens that it adds around a text, as an encoder's adds `[CLS]`. So the
model folder is used like any other, and a long text is cut before the prompt is.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, count

from tokenizers import Tokenizer, normalizers, processors

from stillroom.core.errors import StillroomError
from stillroom.core.tokens import limited
from stillroom.llm.wording import Prompt
from stillroom.modeling.dialogue import Dialogue
from stillroom.modeling.pretrained import Pretrained

PADDING_POSITIONS = 2  # RoBERTa's family spends these on padding.
SAMPLE_WORD = "the"


def framed_tokenizer(dialogue: Dialogue, prompt: Prompt) -> tuple[Tokenizer, int]:
    """Also gives the number of tokens before the text."""
    before, after = dialogue.frame(prompt)
    tokenizer = limited(dialogue.tokenizer.backend_tokenizer, len(before) + dialogue.room([prompt]) + len(after))
    _put_around(tokenizer, before, after)
    return tokenizer, len(before)


def encoder_tokenizer(model: Pretrained, max_tokens: int) -> tuple[Tokenizer, int]:
    """Give a tokenizer that adds the model's own prompt, and the number of tokens up to that prompt's end, or 0."""
    plain = model.tokenizer.backend_tokenizer
    longest = min(model.context, model.positions - PADDING_POSITIONS)
    prompt = model.embedder.prompt
    if not prompt.strip():
        return limited(plain, min(max_tokens, longest)), 0

    tokenizer = Tokenizer.from_str(plain.to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    alone = tokenizer.encode(prompt.rstrip(" "))
    own = [place for place, sequence in enumerate(alone.sequence_ids) if sequence is not None]
    if len(alone.ids) >= longest:
        raise StillroomError(
            f"The prompt of {model.name} takes {len(alone.ids):,} tokens of the {longest:,} that it reads, which leaves"
            " no room for the text. Choose another model."
        )

    joined = tokenizer.encode(prompt + SAMPLE_WORD).ids
    text_starts = own[-1] + 1
    _put_around(tokenizer, alone.ids[:text_starts], alone.ids[text_starts:])
    if prompt.endswith(" ") and tokenizer.encode(SAMPLE_WORD).ids != joined:
        # In this vocabulary, the space that ends the prompt is a part of the text's first token.
        steps = [normalizers.Prepend(" "), tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
    return limited(tokenizer, min(max_tokens + len(own), longest)), text_starts


def frame_lengths(tokenizer: Tokenizer) -> tuple[int, int]:
    """Give the numbers of tokens that the tokenizer puts before a text and after it."""
    own = [sequence is not None for sequence in tokenizer.encode(SAMPLE_WORD).sequence_ids]
    return own.index(True), own[::-1].index(True)


def _put_around(tokenizer: Tokenizer, before: list[int], after: list[int]) -> None:
    parts = [
        {"id": name, "ids": ids, "tokens": [tokenizer.id_to_token(token) for token in ids]}
        for name, ids in (("before", before), ("after", after))
    ]
    tokenizer.post_processor = processors.TemplateProcessing("before $A after", special_tokens=parts)


def label_tokens(spellings: Sequence[Sequence[int]]) -> list[int]:
    """A different token for each label: its first, if no other label starts so, or else its most telling free one.

    A label with none left gets an arbitrary token, whose meaning the adapters must learn.
    """
    firsts = Counter(tokens[0] for tokens in spellings)
    uses = Counter(token for tokens in spellings for token in set(tokens))
    chosen = {label: tokens[0] for label, tokens in enumerate(spellings) if firsts[tokens[0]] == 1}
    for label, tokens in enumerate(spellings):
        if label not in chosen:
            taken = set(chosen.values())
            spare = (token for token in count() if token not in uses)
            chosen[label] = next(t for t in chain(sorted(tokens, key=uses.__getitem__), spare) if t not in taken)
    return [chosen[label] for label in range(len(spellings))]
