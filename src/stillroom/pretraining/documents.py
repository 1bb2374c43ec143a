"""The documents in a table or a folder, read as a stream, and their tokens."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.core.tables.columns import choose_text_columns, joined_texts
from stillroom.core.tables.json_lines import mended
from stillroom.core.tables.names import listed, name_key
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source, read_chunks, source_name
from stillroom.core.tables.streams import choose_encoding, decoded_lines, opened
from stillroom.modeling.pretrained import Pretrained

TEXT_FILES = (".txt", ".md", ".rst", ".text")
TABLE_FILES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
USUAL_LENGTH = 1024
SEPARATOR = "<|endoftext|>"
_CONVERSATION = re.compile(r"\[\s*\{")

Document = str | list[dict[str, Any]]
"""A text, or a conversation's messages."""


@dataclass
class Tally:
    documents: int = 0
    empty: int = 0
    not_text: int = 0


def documents(source: Source, options: TableOptions, tally: Tally) -> Iterator[Document]:
    """In a folder, a text file is one document. A .txt file named by itself has one on each line, like any table."""
    name = source_name(source)
    path = Path(name).expanduser() if isinstance(source, str | PathLike) else None
    if path and path.is_dir():
        found = _folder(path, options)
    elif path and _suffix(path) in TEXT_FILES[1:]:
        found = _whole(path, options)
    else:
        found = _table(source, options)
    for document in found:
        if document:
            tally.documents += 1
            yield document
        elif document is None:
            tally.not_text += 1
        else:
            tally.empty += 1
    if not tally.documents:
        raise StillroomError(f"{name} holds no text. Check it, or name the column of texts with --text-column.")
    if tally.empty or tally.not_text:
        notice(f"{name}: left out {counted(tally.empty, 'empty row')}, and {tally.not_text:,} that held no text.")


def _folder(folder: Path, options: TableOptions) -> Iterator[Document | None]:
    """Its text files or its tables, whichever are larger. The others tend to be a README, or a list of the files."""
    found = sorted(file for file in folder.rglob("*") if file.is_file())
    found = [file for file in found if not any(part.startswith(".") for part in file.relative_to(folder).parts)]
    kinds = ([file for file in found if _suffix(file) in suffixes] for suffixes in (TEXT_FILES, TABLE_FILES))
    chosen = max(kinds, key=lambda files: sum(file.stat().st_size for file in files))
    if not chosen:
        raise StillroomError(
            f"{folder} has no file that ends in {', '.join(TEXT_FILES + TABLE_FILES)}. Check the path."
        )

    is_text = _suffix(chosen[0]) in TEXT_FILES
    if others := sorted(file.name for file in set(found) - set(chosen)):
        notice(
            f"{folder}: reading {counted(len(chosen), 'text file' if is_text else 'table')}, and leaving out"
            f" {counted(len(others), 'other file')}, such as {listed(others[:3])}."
        )
    for file in chosen:
        yield from (_whole if is_text else _table)(file, options)


def _suffix(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _whole(file: Path, options: TableOptions) -> Iterator[Document | None]:
    with opened(file, str(file)) as stream:
        lines = decoded_lines(stream, choose_encoding(stream, options.encoding)) if stream.sample else ()
        yield _text("".join(lines).replace("\r\n", "\n").strip())


def _table(source: Source, options: TableOptions) -> Iterator[Document | None]:
    columns: list[tuple[str, ...]] = []
    for chunk in read_chunks(source, options):
        columns = columns or _columns(chunk, options, source_name(source))
        for cells in zip(*(joined_texts(chunk, names) for names in columns), strict=True):
            cell = next((cell for cell in cells if cell not in ("", "[]")), "")
            yield _conversation(cell) if _CONVERSATION.match(cell) else _text(cell)


def _columns(chunk: pl.DataFrame, options: TableOptions, name: str) -> list[tuple[str, ...]]:
    """Where a row's document is: in `messages` if that holds conversations, and failing that in its text."""
    named = {name_key(column): column for column in chunk.columns}
    if "messages" in named and not options.text_column:
        cells = joined_texts(chunk, [named["messages"]])
        if any(map(_CONVERSATION.match, cells)) or not any(cells):
            return [(named[key],) for key in ("messages", "text") if key in named]
    return [choose_text_columns(chunk, options, name)]


def _text(text: str) -> str | None:
    """None for binary data, and for a number, a list or an object in the place of a text."""
    if "\0" in text:
        return None
    if text[:1] in tuple("[{-0123456789") or text in ("true", "false", "NaN"):
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            return text
        return None
    return text


def _conversation(cell: str) -> Document | None:
    try:
        parse = ast.literal_eval if re.match(r"\[\s*\{\s*'", cell) else json.loads  # pandas writes Python's form.
        messages = mended(parse(cell))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return None if "role" in cell else _text(cell)
    if not isinstance(messages, list) or not all(isinstance(each, dict) and each.get("role") for each in messages):
        return None
    # A table gives every message every key that any of them has.
    given = ({key: value for key, value in each.items() if value is not None} for each in messages)
    return [{"content": ""} | each | {"role": name_key(str(each["role"]))} for each in given]


def causal(name: str, trust_remote_code: bool) -> Pretrained:
    """A run folder stands for the model in it."""
    folder = Path(name).expanduser()
    found = [place for place in (folder, folder / "model") if (place / "config.json").is_file()]
    model = Pretrained.open(str(found[0]) if found else name, trust_remote_code)
    if model.kind != "causal":
        raise StillroomError(f"{name} is no left-to-right language model. Give one such as a Llama, Qwen or GPT-2.")
    if model.tokenizer.eos_token_id is None:
        raise StillroomError(f"The tokenizer of {name} has no end-of-text token. Set eos_token in its configuration.")
    return model


def row_length(models: Sequence[Pretrained], given: int | None, flag: str) -> int:
    model = min(models, key=lambda model: model.context)
    if given and given > model.context:
        raise StillroomError(
            f"{flag} is {given:,}, and {model.name} reads {model.context:,} tokens. Give at most that."
        )
    return given or min(USUAL_LENGTH, model.context)


def spelled(model: Pretrained, document: Document) -> str:
    if isinstance(document, str):
        return document
    if not model.tokenizer.chat_template:
        raise StillroomError(
            f"The corpus has conversations, and {model.name} has no chat template. Choose a chat model, or a column of"
            " plain texts with --text-column."
        )
    try:
        return model.tokenizer.apply_chat_template(document, tokenize=False)
    except Exception as error:  # A template is a program, and may raise anything.
        raise StillroomError(
            f"The chat template of {model.name} refuses the conversation {json.dumps(document)[:120]}: {error}."
            " Correct it, or take it out."
        ) from error


def start_token(tokenizer: Any) -> int:
    """What came before a document when the model was pretrained. A chat model's `bos_token` may only open a turn."""
    added = tokenizer.bos_token_id in tokenizer("a").input_ids[:1]
    separator = None if added else tokenizer.backend_tokenizer.token_to_id(SEPARATOR)
    return next(token for token in (separator, tokenizer.bos_token_id, tokenizer.eos_token_id) if token is not None)


def tokenised(model: Pretrained, batch: Sequence[Document], closed: bool) -> list[list[int]]:
    """A text follows the start token, and the end token follows it if `closed`. A conversation gets neither."""
    tokenizer, core = model.tokenizer, model.tokenizer.backend_tokenizer
    start = start_token(tokenizer)
    core.no_truncation()
    core.no_padding()

    rows: list[list[int]] = [[] for _ in batch]
    for plain in (True, False):
        chosen = [index for index, document in enumerate(batch) if isinstance(document, str) == plain]
        core.encode_special_tokens = plain  # A text that says "</s>" is only text.
        encoded = core.encode_batch_fast([spelled(model, batch[index]) for index in chosen], add_special_tokens=False)
        for index, encoding in zip(chosen, encoded, strict=True):
            rows[index] = [start, *encoding.ids, *[tokenizer.eos_token_id] * closed] if plain else encoding.ids
    return rows
