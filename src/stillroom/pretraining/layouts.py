"""The ways in which a table's row holds a document: a text, a conversation, or a prompt with its completion."""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.progress import notice
from stillroom.core.tables.cells import as_text, joined
from stillroom.core.tables.columns import choose_text_columns, joined_texts
from stillroom.core.tables.json_lines import mended
from stillroom.core.tables.names import listed, name_key
from stillroom.core.tables.options import TableOptions

Message = dict[str, Any]

ASSISTANT = "assistant"
CONVERSATION_NAMES = ("messages", "conversations", "conversation")
COMPLETION_NAMES = ("completion", "output", "response")
ROLES = {"human": "user", "gpt": ASSISTANT, "observation": "tool"}  # These are ShareGPT's.
_MESSAGES = re.compile(r"\[\s*\{")


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    tools: list[Any] | None = None
    given: int = 0
    """How many of the first messages are a prompt, so that none of them counts as a reply."""
    may_be_plain: bool = False
    """Whether a model with no chat template gets the messages as one text."""


@dataclass(frozen=True)
class Pair:
    """The completion follows the prompt directly, with no template."""

    prompt: str
    completion: str


Document = str | Conversation | Pair


@dataclass(frozen=True)
class Layout:
    """It names the column of each part. A row with none of those parts is its `text`."""

    parts: dict[str, str]
    text: tuple[str, ...]

    @classmethod
    def of(cls, chunk: pl.DataFrame, options: TableOptions, name: str) -> "Layout":
        named = {} if options.text_column else {name_key(column): column for column in chunk.columns}
        parts = _parts(chunk, named)
        if not parts:
            return cls({}, choose_text_columns(chunk, options, name))
        parts |= {key: named[key] for key in ("system", "tools") if key in named}
        if len(parts) > 1:
            notice(
                f"Taking each document from the columns {listed(parts.values())}. To change that, use --text-column."
            )
        return cls(parts, (named["text"],) if "text" in named else ())

    def documents(self, chunk: pl.DataFrame) -> Iterator[Document | None]:
        """Give None for a row that holds something else."""
        cells = {part: _cells(chunk[column]) for part, column in self.parts.items()}
        texts = [joined([cell]) for cell in _cells(chunk[self.text[0]])] if len(self.text) == 1 else None
        texts = texts or (joined_texts(chunk, self.text) if self.text else [""] * len(chunk))
        for row, text in enumerate(texts):
            own = {part: cells[part][row] for part in cells if cells[part][row].strip() not in ("", "[]")}
            yield _document(own if own.keys() - {"system", "tools"} else own | _as_part(text))


def checked_text(text: str) -> str | None:
    """Give None for binary data, and for a number, a list or an object in the place of a text."""
    if "\0" in text:
        return None
    if text[:1] in tuple("[{-0123456789") or text in ("true", "false", "NaN"):
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            return text
        return None
    return text


def _parts(chunk: pl.DataFrame, named: dict[str, str]) -> dict[str, str]:
    for column in (named[key] for key in CONVERSATION_NAMES if key in named):
        cells = joined_texts(chunk, [column])
        if any(map(_MESSAGES.match, cells)) or not any(cells):
            return {"messages": column}

    completion = next((named[key] for key in COMPLETION_NAMES if key in named), None)
    if completion and "instruction" in named:
        context = named.get("input") or named.get("context")
        return {
            "instruction": named["instruction"],
            **({"context": context} if context else {}),
            "completion": completion,
        }
    return {"prompt": named["prompt"], "completion": completion} if completion and "prompt" in named else {}


def _cells(column: pl.Series) -> list[str]:
    """In a column of objects, each object has gained every key that any other has, with a null."""
    if not column.dtype.is_nested():
        return [cell or "" for cell in as_text(column)]
    cells = column.to_list()
    return ["" if cell is None else json.dumps(_without_nulls(cell), ensure_ascii=False, default=str) for cell in cells]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _as_part(text: str) -> dict[str, str]:
    return {"messages" if _MESSAGES.match(text) else "text": "" if text == "[]" else text}


def _document(cells: dict[str, str]) -> Document | None:
    if "text" in cells:
        return checked_text(cells["text"])
    tools = _parsed(cells["tools"]) if "tools" in cells else None
    if tools is None and cells.get("tools", "null").strip() != "null":
        raise StillroomError(f"The tools {cells['tools'][:60]!r} are not JSON. Give a list of tools, or an empty cell.")
    system = [{"role": "system", "content": cells["system"]}] if "system" in cells else []

    if "messages" in cells:
        if messages := _messages(cells["messages"]):
            return Conversation([*(system if messages[0]["role"] != "system" else ()), *messages], tools)
        is_prose = _parsed(cells["messages"]) is None and "role" not in cells["messages"]
        return checked_text(cells["messages"].strip()) if is_prose else None
    if "completion" not in cells:
        return ""

    completion = _messages(cells["completion"]) or [{"role": ASSISTANT, "content": cells["completion"]}]
    if "instruction" in cells or "context" in cells:
        asked = "\n\n".join(cells[part] for part in ("instruction", "context") if part in cells)
        return Conversation([*system, {"role": "user", "content": asked}, *completion], tools, may_be_plain=True)
    if prompt := _messages(cells.get("prompt", "")):
        return Conversation([*system, *prompt, *completion], tools, given=len(system) + len(prompt))
    return Pair(joined([cells.get("system")]) + "\n\n" * bool(system) + cells.get("prompt", ""), cells["completion"])


def _parsed(cell: str) -> Any:
    parse = ast.literal_eval if re.match(r"\s*\[\s*\{\s*'", cell) else json.loads  # pandas writes Python's form.
    try:
        return mended(parse(cell.strip()))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return None


def _messages(cell: str) -> list[Message] | None:
    given = _parsed(cell) if _MESSAGES.match(cell.lstrip()) else None
    if not isinstance(given, list) or not all(isinstance(each, dict) for each in given):
        return None
    renamed = {"from": "role", "value": "content"}
    messages = [{renamed.get(key, key): value for key, value in each.items() if value is not None} for each in given]
    if not all(each.get("role") for each in messages):
        return None
    roles = (name_key(str(each["role"])) for each in messages)
    return [
        _call(each) if role == "function_call" else {"content": ""} | each | {"role": ROLES.get(role, role)}
        for each, role in zip(messages, roles, strict=True)
    ]


def _call(message: Message) -> Message:
    """ShareGPT gives a tool call a role of its own, and spells the call as JSON."""
    spelled = message.get("content", "")
    parsed = _parsed(spelled) if isinstance(spelled, str) else spelled
    calls = parsed if isinstance(parsed, list) else [parsed]
    if not all(isinstance(call, dict) and "name" in call for call in calls):
        return {"role": ASSISTANT, "content": spelled}
    return {"role": ASSISTANT, "content": "", "tool_calls": [{"type": "function", "function": call} for call in calls]}
