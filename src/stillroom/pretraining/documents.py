"""The documents in a table or a folder, read as a stream."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.core.tables.names import listed
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source, read_chunks, source_name
from stillroom.core.tables.streams import choose_encoding, decoded_lines, opened
from stillroom.modeling.pretrained import Pretrained
from stillroom.pretraining.layouts import Document, Layout, checked_text

TEXT_FILES = (".txt", ".md", ".rst", ".text")
TABLE_FILES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
USUAL_LENGTH = 1024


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
        yield checked_text("".join(lines).replace("\r\n", "\n").strip())


def _table(source: Source, options: TableOptions) -> Iterator[Document | None]:
    layout = None
    for chunk in read_chunks(source, options, as_written=True):
        layout = layout or Layout.of(chunk, options, source_name(source))
        yield from layout.documents(chunk)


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
