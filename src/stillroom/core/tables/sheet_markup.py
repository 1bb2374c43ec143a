"""What an XLSX sheet's XML says beside the values: number formats, merged cells and formulas that have no result.

fastexcel gives none of these.
"""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

from xlsxwriter.utility import xl_cell_to_rowcol

Place = tuple[int, int]  # The row and the column, from 0.

# The date and time formats that a workbook names by number alone.
_BUILT_IN = {
    **dict.fromkeys(("14", "15", "16", "17", "30", "31", "57", "58"), "yyyy-mm-dd"),
    **dict.fromkeys(("18", "20", "32"), "h:mm"),
    **dict.fromkeys(("19", "21", "33", "45", "47"), "h:mm:ss"),
    "46": "[h]:mm:ss",
}
_DIGITS = re.compile(r"0[-0 ()]*0")
_ORNAMENTS = re.compile(r'\[(?![hms]+\])[^]]*\]|"[^"]*"|[_*].|am/pm|a/p')  # Locales, colours, words, padding.
MILLISECONDS_A_DAY = 86_400_000


@dataclass
class Markup:
    shown: dict[Place, str] = field(default_factory=dict)
    """What the user sees in the cells of times, durations and numbers with leading zeros."""
    dates: list[Place] = field(default_factory=list)
    """The cells that show a date without a time."""
    merged: list[tuple[Place, int]] = field(default_factory=list)
    """Each merged range's first cell and last row."""
    formulas: defaultdict[int, dict[int, str | None]] = field(default_factory=lambda: defaultdict(dict))
    """Each formula's saved result, by its column and then its row. It is None where there is none."""
    recalculates: bool = False
    """Whether the workbook asks a spreadsheet to calculate everything as it opens."""

    @property
    def uncalculated(self) -> list[Place]:
        """A program that calculates nothing may write 0 or an empty text as the result of every formula."""
        places = []
        for column, results in self.formulas.items():
            placeholders = self.recalculates and set(results.values()) <= {None, "0", ""}
            places += [(row, column) for row, result in results.items() if placeholders or result is None]
        return sorted(places)

    @property
    def blank(self) -> list[Place]:
        """The formulas of each column in which no formula has a result that shows."""
        columns = {column: results for column, results in self.formulas.items() if not any(results.values())}
        return [(row, column) for column, results in columns.items() for row in results]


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
        markup.recalculates = book.find("{*}calcPr[@fullCalcOnLoad]") is not None

        with archive.open(_related(archive, book_part, "worksheet")[link]) as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag.endswith("}row"):
                    for cell in element:
                        _note(cell, formats, markup)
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


def _note(cell: ElementTree.Element, formats: list[str], markup: Markup) -> None:
    address = cell.get("r")
    kind = cell.get("t", "n")
    if kind not in ("n", "str") or not address or not len(cell):
        return
    value = cell.findtext("{*}v")
    if cell.find("{*}f") is not None:
        row, column = xl_cell_to_rowcol(address)
        markup.formulas[column][row] = value if kind == "str" else value or None

    style = int(cell.get("s") or 0)
    code = formats[style] if style < len(formats) else ""
    if kind != "n" or not value or not code:
        return
    if re.search("[dy]", code):
        if float(value).is_integer() and "h" not in code:
            markup.dates.append(xl_cell_to_rowcol(address))
    elif re.search(r"[hs]|\[m", code):
        markup.shown[xl_cell_to_rowcol(address)] = _clock(float(value), code)
    elif padded := _padded(float(value), code):
        markup.shown[xl_cell_to_rowcol(address)] = padded


def _padded(number: float, code: str) -> str | None:
    if number < 0 or not number.is_integer() or not _DIGITS.fullmatch(code.lstrip("(")):
        return None
    digits = f"{number:.0f}".zfill(code.count("0"))
    each = iter(digits)
    return re.sub("0", lambda _: next(each), code) if len(digits) == code.count("0") else None


def _clock(days: float, code: str) -> str:
    """A duration has its hours in brackets. A time of day shows no whole days."""
    milliseconds = round(abs(days) * MILLISECONDS_A_DAY)
    minutes, rest = divmod(milliseconds if "[" in code else milliseconds % MILLISECONDS_A_DAY, 60_000)
    clock = f"{'-' * (days < 0)}{minutes // 60:02}:{minutes % 60:02}"
    return f"{clock}:{rest / 1000:06.3f}".removesuffix(".000") if rest or "s" in code else clock
