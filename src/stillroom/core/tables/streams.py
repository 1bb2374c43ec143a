"""From a path or standard input to bytes, and from bytes to lines, without holding the whole file."""

import gzip
import io
import math
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from stillroom.core.errors import StillroomError, writing
from stillroom.core.progress import notice
from stillroom.core.tables.options import MAX_CELL_CHARACTERS

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# These bytes are common in UTF-8, and would be nonsense such as "Ã©" in Windows-1252.
UTF8_LETTERS = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}|(?:[\xc4-\xf4][\x80-\xbf]{1,3}){2}")
SAMPLE_BYTES = 1 << 20
MAX_LINE_CHARACTERS = 16 * MAX_CELL_CHARACTERS


class Stream(io.RawIOBase):
    """Bytes whose start can be looked at before they are read, even from a pipe."""

    def __init__(self, file: Any, name: str, path: Path | None = None) -> None:
        self.name = name
        self.path = path  # Set when the same bytes can be read again from there.
        self._file = file
        self.sample = self._unread = self._take(SAMPLE_BYTES)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread and len(self.sample) == SAMPLE_BYTES:
            self._unread = self._take(1 << 16)
        data, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)

    def _take(self, size: int) -> bytes:
        try:
            return self._file.read(size)
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise damaged(self.name, "gzip", error) from error
        except OSError as error:
            raise StillroomError(f"Cannot read {self.name}: {error.strerror or error}. Check the file.") from error


def decoded_lines(stream: Stream, encoding: str, longest: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    """Give the lines with their endings. Only CR and LF end one: U+0085 and U+2028 are part of a text."""
    text = io.TextIOWrapper(io.BufferedReader(stream, 1 << 16), encoding, "surrogateescape", newline="")
    number = 1
    try:
        while line := text.readline(longest):
            if len(line) == longest:
                raise too_long(stream.name, f"on line {number:,}")
            line.encode()  # This fails on the line that holds a byte which could not be decoded.
            # Files joined end to end keep their byte-order marks.
            yield line.removeprefix("\ufeff")
            number += 1
    except UnicodeError as error:
        place = "on" if isinstance(error, UnicodeEncodeError) else "at or soon after"
        raise StillroomError(
            f"{stream.name} has bytes that are not {encoding}, {place} line {number:,}. Correct that line or, if the"
            " whole file has another encoding, name it with --encoding (cp1252 is usual on Windows)."
        ) from error


def damaged(name: str, kind: str, error: BaseException) -> StillroomError:
    cause = str(error).strip().partition("\n")[0][:200]
    return StillroomError(f"{name} is damaged, or is not a {kind} file ({cause}). Copy or export it again.")


def too_long(name: str, place: str) -> StillroomError:
    return StillroomError(
        f"{name} has a cell of more than {MAX_CELL_CHARACTERS:,} characters {place}, which is the limit. "
        "Shorten it or split it."
    )


@contextmanager
def opened(source: str | Path, name: str) -> Iterator[Stream]:
    """Open a path or "-", and see through gzip."""
    with ExitStack() as stack:
        if str(source) == "-":
            stream = Stream(sys.stdin.buffer, name)
        else:
            path = Path(source).expanduser()
            try:
                file = stack.enter_context(path.open("rb"))
            except FileNotFoundError as error:
                raise StillroomError(f"{name} does not exist. Check the path.") from error
            except OSError as error:
                raise StillroomError(
                    f"Cannot read {name}: {error.strerror}. Check the path and its permissions."
                ) from error
            stream = Stream(file, name, path if path.is_file() else None)

        if stream.sample.startswith(b"\x1f\x8b"):
            stream = Stream(gzip.GzipFile(fileobj=io.BufferedReader(stream), mode="rb"), name)
        yield stream


@contextmanager
def on_disk(stream: Stream) -> Iterator[Path]:
    """Give a plain file with the stream's bytes, for the formats that cannot be read in one pass."""
    if stream.path:
        yield stream.path
        return
    with tempfile.TemporaryDirectory(prefix="stillroom-") as folder:
        path = Path(folder, "table")
        with writing(f"a copy of {stream.name} in {folder}"), path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        yield path


def choose_encoding(stream: Stream, given: str | None) -> str:
    if given:
        return given

    from charset_normalizer import from_bytes

    # Users' texts can be as messy as they like, so messiness neither rules an encoding out nor ranks them:
    # by that measure, a short UTF-8 file with one "£" is Windows-1252.
    sample = _whole_characters(stream.sample)
    matches = from_bytes(sample, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    fitting = [name for name in ENCODINGS if any(name in match.could_be_from_charset for match in matches)]
    if fitting in ([], ["cp1252"]) and UTF8_LETTERS.search(sample):
        return "utf-8"  # The reading will name the line of the first stray byte.
    if not fitting:
        raise StillroomError(
            f"{stream.name} is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with --encoding."
        )

    encoding = fitting[0].replace("_", "-")
    if encoding != "utf-8":
        notice(f"Reading {stream.name} as {encoding}. If its letters look wrong, set --encoding.")
    return encoding


def _whole_characters(sample: bytes) -> bytes:
    """Cut a sample where neither a UTF-8 sequence nor a UTF-16 pair is split."""
    if len(sample) < SAMPLE_BYTES:
        return sample
    for end in range(len(sample) - 2, len(sample) - 200, -2):
        if not 0x80 <= sample[end] <= 0xBF and not any(0xDC <= byte <= 0xDF for byte in sample[end : end + 2]):
            return sample[:end]
    return sample
