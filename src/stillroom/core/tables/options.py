"""The flags that say how to read a table."""

from dataclasses import dataclass

from stillroom.core.errors import StillroomError
from stillroom.core.validation import validate

MAX_CELL_CHARACTERS = 1_000_000

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "none": "none"}


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    text_column: tuple[str, ...] = ()
    """The column that holds the texts. Repeat it to join several, such as a subject and a body."""
    label_column: str | None = None
    """The column that holds the true labels, or "none" to ignore them."""
    delimiter: str | None = None
    """What separates the cells: one character, "tab", or "none" for a single column. Taken from the header if unset."""
    quote: str = '"'
    """The character that quotes a cell, or "none" if quotes are part of the texts."""
    no_header: bool = False
    """The first row is data. The columns are then called 1, 2 and so on."""
    sheet: str | None = None
    """The sheet of a workbook to read: its name, or its number from 1."""
    encoding: str | None = None
    """The file's encoding, such as shift_jis. UTF-8, UTF-16 and Windows-1252 are recognised without it."""

    def __post_init__(self) -> None:
        validate(self)

        if self.delimiter is not None:
            object.__setattr__(self, "delimiter", _DELIMITER_NAMES.get(self.delimiter.lower(), self.delimiter))
        if self.quote.lower() == "none":
            object.__setattr__(self, "quote", "none")
        for flag, value in (("--delimiter", self.delimiter), ("--quote", self.quote)):
            if value is not None and value != "none" and (len(value) != 1 or value in "\r\n"):
                raise StillroomError(f'{flag} is {value!r}. Give one character within a line, or "none".')
        if self.delimiter == self.quote != "none":
            raise StillroomError(f"--delimiter and --quote are both {self.quote!r}. Change one of them.")

        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError) as error:
                raise StillroomError(
                    f'--encoding "{self.encoding}" is not a known encoding. Try utf-8, cp1252, utf-16 or shift_jis.'
                ) from error
