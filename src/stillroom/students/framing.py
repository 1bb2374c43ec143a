"""What a causal student reads and answers with.

The prompt is written into the tokenizer as the tokens that it adds around a text, as an encoder's adds `[CLS]`. So the
model folder is used like any other, and a long text is cut before the prompt is.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, count

from tokenizers import Tokenizer, processors

from stillroom.core.tokens import limited
from stillroom.llm.wording import Prompt
from stillroom.modeling.dialogue import Dialogue


def framed_tokenizer(dialogue: Dialogue, prompt: Prompt) -> tuple[Tokenizer, int]:
    """Also gives the number of tokens before the text."""
    before, after = dialogue.frame(prompt)
    tokenizer = limited(dialogue.tokenizer.backend_tokenizer, len(before) + dialogue.room([prompt]) + len(after))
    parts = [
        {"id": name, "ids": ids, "tokens": [tokenizer.id_to_token(token) for token in ids]}
        for name, ids in (("before", before), ("after", after))
    ]
    tokenizer.post_processor = processors.TemplateProcessing("before $A after", special_tokens=parts)
    return tokenizer, len(before)


def label_tokens(spellings: Sequence[Sequence[int]]) -> list[int]:
    """A different token for each label: its first, if no other label starts so, or else its most telling free one.

    A label with none left gets an arbitrary token, whose meaning the adapters must learn.
    """
    firsts = Counter(tokens[0] for tokens in spellings)
    uses = Counter(token for tokens in spellings for token in set(tokens))
    chosen = {label: tokens[0] for label, tokens in enumerate(spellings) if firsts[tokens[0]] == 1}
    for label, tokens in enumerate(spellings):
        if label not in chosen:
            taken, spare = set(chosen.values()), (token for token in count() if token not in uses)
            chosen[label] = next(t for t in chain(sorted(tokens, key=uses.__getitem__), spare) if t not in taken)
    return [chosen[label] for label in range(len(spellings))]
