"""What an XLSX sheet's XML says beside the values: number formats, merged cells and formulas that have no result.

fastexcel gives none of these.
"""

import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

from xlsxwriter.utility import xl_cell_to_rowcol

Place = tuple[int, int]  # The row and the column, from 0.

# The date and time formats that a workbook names by number alone.
_BUILT_IN = {
    **dict.fromkeys(("14", "15", "16", "17"), "yyyy-mm-dd"),
    **dict.fromkeys(("18", "20"), "h:mm"),
    **dict.fromkeys(("19", "21", "45", "47"), "h:mm:ss"),
    "46": "[h]:mm:ss",
}
_DIGITS = re.compile(r"0[-0 ()]*0")
_ORNAMENTS = re.compile(r'\[(?![hms]+\])[^]]*\]|"[^"]*"|am/pm|a/p')  # Locales, colours and quoted words.
SECONDS_A_DAY = 86_400


@dataclass
class Markup:
    shown: dict[Place, str] = field(default_factory=dict)
    """What the user sees in the cells of times, durations and numbers with leading zeros."""
    dates: list[Place] = field(default_factory=list)
    """The cells that show a date without a time."""
    merged: list[tuple[Place, int]] = field(default_factory=list)
    """Each merged range's first cell and last row."""
    uncalculated: list[Place] = field(default_factory=list)


def read_markup(path: Path, title: str) -> Markup:
    markup = Markup()
    with ZipFile(path) as archive:
        (book_part,) = _related(archive, "", "officeDocument").values()
        if not book_part.endswith(".xml"):
            return markup  # It is a binary workbook.
        book = ElementTree.fromstring(archive.read(book_part))
        sheet = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == title)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        formats = [code for part in _related(archive, book_part, "styles").values() for code in _formats(archive, part)]
        # A program that calculates nothing may write 0 as each formula's result, and ask the spreadsheet to start over.
        placeholders = (None, "0") if book.find("{*}calcPr[@fullCalcOnLoad]") is not None else (None,)

        with archive.open(_related(archive, book_part, "worksheet")[link]) as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag.endswith("}row"):
                    for cell in element:
                        _note(cell, formats, placeholders, markup)
                    element.clear()
                elif element.tag.endswith("}mergeCell"):
                    first, _, last = element.attrib["ref"].partition(":")
                    markup.merged.append((xl_cell_to_rowcol(first), xl_cell_to_rowcol(last or first)[0]))
    return markup


def _related(archive: ZipFile, part: str, kind: str) -> dict[str, str]:
    """Give the parts of one kind that `part` refers to, by their ids."""
    folder, name = posixpath.split(part)
    links = ElementTree.fromstring(archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
    return {
        link.attrib["Id"]: posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/")
        for link in links
        if link.attrib["Type"].endswith(f"/{kind}")
    }


def _formats(archive: ZipFile, part: str) -> list[str]:
    """Give each cell style's format for positive numbers, without what does not concern the value."""
    styles = ElementTree.fromstring(archive.read(part))
    codes = _BUILT_IN | {
        each.attrib["numFmtId"]: each.get("formatCode", "") for each in styles.iterfind(".//{*}numFmt")
    }
    own = (codes.get(style.get("numFmtId", "0"), "") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    plain = (_ORNAMENTS.sub("", code.lower()).split(";")[0] for code in own)
    return [re.sub(r"\\[a-z]|\\|general", "", code) for code in plain]


def _note(cell: ElementTree.Element, formats: list[str], placeholders: tuple[str | None, ...], markup: Markup) -> None:
    address = cell.get("r")
    if cell.get("t", "n") != "n" or not address or not len(cell):
        return
    value = cell.findtext("{*}v") or None
    style = int(cell.get("s", 0))
    code = formats[style] if style < len(formats) else ""
    if value in placeholders and cell.find("{*}f") is not None:
        markup.uncalculated.append(xl_cell_to_rowcol(address))
    elif value and re.search("[dy]", code):
        if float(value).is_integer() and "h" not in code:
            markup.dates.append(xl_cell_to_rowcol(address))
    elif value and code and (shown := _shown(float(value), code)):
        markup.shown[xl_cell_to_rowcol(address)] = shown


def _shown(number: float, code: str) -> str | None:
    if number < 0:
        return None
    if _DIGITS.fullmatch(code.lstrip("(")) and number.is_integer():
        digits = f"{number:.0f}".zfill(code.count("0"))
        each = iter(digits)
        return re.sub("0", lambda _: next(each), code) if len(digits) == code.count("0") else None
    if not re.search("[hs]|\\[m", code) or (number >= 1 and "[" not in code):
        return None
    minutes, seconds = divmod(round(number * SECONDS_A_DAY), 60)
    clock = f"{minutes // 60:02}:{minutes % 60:02}"
    return f"{clock}:{seconds:02}" if seconds or "s" in code else clock
