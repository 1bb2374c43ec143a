"""The documents in a table or a folder, read as a stream, and their tokens."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.core.tables.cells import as_text
from stillroom.core.tables.columns import choose_text_columns, find_column, joined_texts
from stillroom.core.tables.names import listed, name_key
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source, read_chunks, source_name
from stillroom.core.tables.streams import choose_encoding, decoded_lines, opened
from stillroom.modeling.pretrained import Pretrained

TEXT_FILES = (".txt", ".md", ".rst", ".text")
TABLE_FILES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
USUAL_LENGTH = 1024

Document = str | list[dict[str, Any]]
"""A text, or a conversation's messages."""


@dataclass
class Tally:
    documents: int = 0
    empty: int = 0
    not_text: int = 0


def documents(source: Source, options: TableOptions, tally: Tally) -> Iterator[Document]:
    """In a folder, a text file is one document. A text file named by itself has one on each line, like any table."""
    name = source_name(source)
    is_folder = isinstance(source, str | PathLike) and Path(source).expanduser().is_dir()
    for document in _folder(Path(name).expanduser(), options) if is_folder else _table(source, options):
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
    found = sorted(file for file in folder.rglob("*") if file.is_file())
    found = [file for file in found if not any(part.startswith(".") for part in file.relative_to(folder).parts)]
    suffixes = {file: Path(file.name.lower().removesuffix(".gz")).suffix for file in found}
    others = [file.name for file in found if suffixes[file] not in TEXT_FILES + TABLE_FILES]
    if len(others) == len(found):
        raise StillroomError(
            f"{folder} has no file that ends in {', '.join(TEXT_FILES + TABLE_FILES)}. Check the path."
        )
    if others:
        notice(f"{folder}: left out {counted(len(others), 'file')} of other kinds, such as {listed(others[:3])}.")

    for file in found:
        if suffixes[file] in TABLE_FILES:
            yield from _table(file, options)
        elif suffixes[file] in TEXT_FILES:
            with opened(file, str(file)) as stream:
                lines = decoded_lines(stream, choose_encoding(stream, options.encoding)) if stream.sample else ()
                yield _text("".join(lines).replace("\r\n", "\n").strip())


def _table(source: Source, options: TableOptions) -> Iterator[Document | None]:
    name, columns = source_name(source), tuple[str, ...]()
    for chunk in read_chunks(source, options):
        if not columns:
            has_messages = "messages" in map(name_key, chunk.columns) and not options.text_column
            chat = (find_column(chunk, "messages", name, "--text-column"),) if has_messages else ()
            columns = chat or choose_text_columns(chunk, options, name)
        if len(columns) == 1 and (chunk[columns[0]].dtype == pl.List or name_key(columns[0]) == "messages"):
            yield from (_conversation((cell or "").strip()) for cell in as_text(chunk[columns[0]]))
        else:
            yield from map(_text, joined_texts(chunk, columns))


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
        messages = json.loads(cell or "[]")
    except (ValueError, RecursionError):
        return None if cell.startswith(("[{", "{")) else _text(cell)
    if not isinstance(messages, list) or not all(isinstance(each, dict) and each.get("role") for each in messages):
        return None
    # A table gives every message every key that any of them has.
    return [{"content": ""} | {key: value for key, value in each.items() if value is not None} for each in messages]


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


def tokenised(model: Pretrained, batch: Sequence[Document], closed: bool) -> list[list[int]]:
    """A text follows the start token, and the end token follows it if `closed`. A conversation gets neither."""
    tokenizer, core = model.tokenizer, model.tokenizer.backend_tokenizer
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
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
