"""A conversation as the text after which a chat model gives its answer. The text is the same on every day."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

# Some templates print today's date, which would empty the answer cache every midnight.
DATE = datetime(2025, 1, 1)
DATE_STRING = "1 Jan 2025"
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")

OPEN_THINKING = re.compile(r"(<[\w:]*(?:think|thought|reason)\w*>|\[THINK\])(\s*)\Z", re.IGNORECASE)


def answer_prompt(tokenizer: Any, turns: Sequence[dict[str, str]]) -> str:
    # A template is given only plain data, so its calls for the date are replaced in its source.
    template = TODAY.sub(lambda call: json.dumps(DATE.strftime(call[2])), tokenizer.get_chat_template())
    text = tokenizer.apply_chat_template(
        turns,
        chat_template=template,
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
        date_string=DATE_STRING,
    )
    return close_thinking(text)


def close_thinking(text: str) -> str:
    """Close a thinking block that `text` opens at its end. Some templates open one whatever they are told."""
    opened = OPEN_THINKING.search(text)
    if opened is None:
        return text
    tag, spacing = opened.groups()
    closing = f"{tag[0]}/{tag[1:]}"
    return f"{text}\n{closing}\n\n" if "\n" in spacing else text + closing
