"""Finding the text and label columns, and reading their cells."""

from collections.abc import Sequence

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.labels import LabelSet, label_key
from stillroom.core.progress import notice, warn
from stillroom.core.tables.cells import as_text, joined, stripped
from stillroom.core.tables.names import (
    LABEL_NAMES,
    PREDICTED_NAMES,
    TEXT_NAMES,
    is_usual,
    listed,
    matching,
    name_key,
    name_words,
)
from stillroom.core.tables.options import TableOptions

_SAMPLE_ROWS = 2000
_ID_WORDS = {"id", "idx", "index", "uuid", "key", "url", "row", "unnamed"}
# Any flag or count has values like these, so they are no sign that a column holds the labels.
_ANYONES_VALUES = {"true", "false", "yes", "no", "y", "n"}


def find_column(frame: pl.DataFrame, wanted: str, source: str, flag: str) -> str:
    matches = matching(frame.columns, wanted)
    if len(matches) == 1:
        return matches[0]
    problem = f'several columns like "{wanted}"' if matches else f'no column "{wanted}"'
    raise StillroomError(f"{source} has {problem}. Its columns are {listed(frame.columns)}. Choose one with {flag}.")


def choose_text_columns(
    frame: pl.DataFrame, options: TableOptions, source: str, remembered: Sequence[str] = ()
) -> tuple[str, ...]:
    """Take the columns that the flags name, else those that a model remembers, else the one clear choice."""
    present = [name for name in remembered if matching(frame.columns, name)]
    if wanted := options.text_column or (remembered if len(present) == len(remembered) else ()):
        chosen = tuple(dict.fromkeys(find_column(frame, name, source, "--text-column") for name in wanted))
    elif present:
        raise StillroomError(
            f"The model reads the columns {listed(remembered)}, but {source} lacks "
            f"{listed(name for name in remembered if name not in present)}. Its columns are {listed(frame.columns)}. "
            "Name the ones to use with --text-column, once for each."
        )
    else:
        chosen = (_clear_text_column(frame, options, source),)

    if len(chosen) < len(remembered):
        warn(f"The model was trained on {listed(remembered)} together, and now gets only {listed(chosen)}.")
    return chosen


def choose_label_column(
    frame: pl.DataFrame,
    options: TableOptions,
    source: str,
    text_columns: Sequence[str],
    known: LabelSet | None = None,
) -> str | None:
    """Take the column that the flag names, else the one clear choice. None means that the table has no labels."""
    if (wanted := options.label_column) is not None:
        if name_key(str(wanted)) == "none" and not matching(frame.columns, wanted):
            return None
        column = find_column(frame, wanted, source, "--label-column")
        if column in text_columns:
            raise StillroomError(
                f'"{column}" cannot be both the text and the label. Change --text-column or --label-column.'
            )
        return column

    others = [name for name in frame.columns if name not in text_columns and name_key(name) not in PREDICTED_NAMES]
    clear, possible = _label_candidates(frame, others, known)
    if len(clear) == 1:
        notice(f'Taking the labels from the column "{clear[0]}". To change that, use --label-column.')
        return clear[0]
    if clear or possible:
        raise StillroomError(
            f"It is not clear whether {source} has labels in {listed(clear or possible)}. "
            "Name the column with --label-column, or pass --label-column none to use no labels."
        )
    if others:
        notice(f"Found no labels in {source}. If one of {listed(others)} holds them, name it with --label-column.")
    return None


def refuse_clashes(frame: pl.DataFrame, added: Sequence[str], prefix: str, source: str, command: str) -> None:
    """`added` are the names of a command's new columns, with `prefix` already on them."""
    if clashes := [name for name in added if name in frame.columns]:
        raise StillroomError(
            f"{source} already has the column {', '.join(clashes)}, which {command} adds."
            f" Keep both with a prefix, such as --prefix new_{prefix}."
        )


def joined_texts(frame: pl.DataFrame, columns: Sequence[str]) -> list[str]:
    cells = [as_text(frame[name]).to_list() for name in columns]
    return list(map(joined, zip(*cells, strict=True)))


def label_values(frame: pl.DataFrame, column: str) -> list[str | None]:
    if frame[column].dtype.is_nested():
        raise StillroomError(
            f'The column "{column}" holds lists or objects, but a row takes one label. '
            "Add --multi-label if a row may have several, or choose another column with --label-column."
        )
    return stripped(frame[column])


def is_id(name: str) -> bool:
    words = name_words(name)
    return not words or words[-1] in _ID_WORDS or words[0] == "unnamed" or name == "column_1"


def _sample(column: pl.Series) -> list[str]:
    """Cells from all through the column, since tables are often sorted by label or labelled only in part."""
    column = column.drop_nulls()
    cells = as_text(column.gather_every(len(column) // _SAMPLE_ROWS + 1))
    return [text for cell in cells if cell and (text := cell.strip())]


def _is_prose(cells: list[str]) -> bool:
    # Chinese, Japanese and Thai put no spaces between words.
    wordy = sum(len(cell.split()) > 2 or sum(letter >= "\u0e00" for letter in cell[:20]) > 5 for cell in cells)
    return 2 * wordy > len(cells)


def _clear_text_column(frame: pl.DataFrame, options: TableOptions, source: str) -> str:
    labels = matching(frame.columns, options.label_column) if options.label_column else []
    samples = {
        column.name: _sample(column)
        for column in frame
        if column.dtype in (pl.String, pl.Categorical, pl.Enum) and column.name not in labels
    }
    eligible = [name for name in samples if not is_id(name) and not is_usual(name, LABEL_NAMES)]
    worded = [name for name in eligible if any(letter.isalpha() for cell in samples[name] for letter in cell[:50])]
    prose = [name for name in worded if _is_prose(samples[name])]

    # The surest sign comes first, and the first that picks out anything decides.
    found = (
        [name for name in samples if name_key(name) == "text" or frame.width == 1]
        or [name for name in prose if TEXT_NAMES.intersection(name_words(name)[-1:])]
        or prose
        or [name for name in worded if is_usual(name, TEXT_NAMES)]
        or worded
    )
    found += [name for name in samples if len(found) == 1 and name_key(name) == f"{name_key(found[0])}_2"]
    if len(found) != 1:
        raise StillroomError(
            f"It is not clear which column of {source} holds the texts. Its columns are {listed(frame.columns)}. "
            "Choose one with --text-column, or repeat that flag to join several."
        )

    unused = [name for name in prose if name != found[0]]
    advice = (
        f"To add {listed(unused)}, repeat --text-column for each." if unused else "To change that, use --text-column."
    )
    taking, named = f'Taking the texts from the column "{found[0]}".', TEXT_NAMES.intersection(name_words(found[0]))
    if frame.width == 1 and not named and not options.no_header:
        warn(f"{taking} If that is the first text and not a header, pass --no-header.")
    elif frame.width > 1 and not named and found[0] not in prose:
        warn(f"{taking} It holds only a word or two a row, so it may be the wrong one. {advice}")
    else:
        notice(taking + (f" {advice}" if frame.width > 1 else ""))
    return found[0]


def _label_candidates(frame: pl.DataFrame, others: list[str], known: LabelSet | None) -> tuple[list[str], list[str]]:
    """Give the columns that clearly hold labels, and those that might."""
    samples = {name: _sample(frame[name]) for name in others if not is_id(name) and not frame[name].dtype.is_nested()}
    keys = {name: [label_key(cell) for cell in cells] for name, cells in samples.items()}
    plain = [name for name in others if name_key(name) in ("label", "labels", "label_2")]
    named = [name for name in keys if keys[name] and (is_usual(name, LABEL_NAMES) or name_words(name)[-1] == "label")]

    if known is None:
        possible = [name for name, cells in keys.items() if 1 < len(set(cells)) <= len(cells) / 2]
        return plain or named or (possible if frame.width == 2 else []), possible

    positions = known.positions()
    fitting = [name for name, cells in keys.items() if 2 * sum(cell in positions for cell in cells) > len(cells)]
    telling = {key for key in positions if key not in _ANYONES_VALUES and any(map(str.isalpha, key))}
    clear = (
        [name for name in plain if name in fitting]
        or [name for name in named if name in fitting]
        or plain
        or [name for name in fitting if frame.width == 2 or telling.intersection(keys[name])]
    )
    return clear, fitting or [name for name in named if telling.intersection(keys[name])]
