"""The labels of a task: how a table spells them, and what a teacher reads."""

import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.progress import warn
from stillroom.core.tables.names import listed

MAX_LABELS = 1000

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_FILE_FORM = 'Each entry is either 0 = "negative", or a table [0] with a name and a description.'


def label_key(spelling: str) -> str:
    """What the spellings of one label share. pandas saves 1 as 1.0 in a column with gaps, so those are one too."""
    key = unicodedata.normalize("NFKC", spelling).strip().casefold()
    return re.sub(r"^([+-]?\d+)\.0+$", r"\1", key)


@dataclass(frozen=True)
class Label:
    value: str
    """As the user's table spells it, and as `predict` gives it back."""
    name: str = ""
    """What a teacher reads: the value, unless another name is given."""
    description: str = ""

    def __post_init__(self) -> None:
        if not self.name:
            object.__setattr__(self, "name", self.value)


@dataclass(frozen=True)
class LabelSet:
    """The labels of a task in which a row has exactly one.

    A row's answer travels as an integer, its code, which is here the label's position. A negative code is no answer.
    """

    several: ClassVar[bool] = False
    labels: tuple[Label, ...]

    @property
    def values(self) -> list[str]:
        return [label.value for label in self.labels]

    @property
    def names(self) -> list[str]:
        return [label.name for label in self.labels]

    def __len__(self) -> int:
        return len(self.labels)

    def positions(self) -> dict[str, int]:
        """Each label's position, under the `label_key` of its name and of its value."""
        return {label_key(word): i for words in (self.names, self.values) for i, word in enumerate(words)}

    def position(self, spelling: str) -> int | None:
        return self.positions().get(label_key(spelling))

    def encode(self, cells: Sequence[str | None], source: str, rows_before: int = 0) -> list[int]:
        """Give each cell's position among the labels, or -1 where it is empty."""
        positions = self.positions() | {"": -1}
        codes = {}
        for cell in dict.fromkeys(cells):
            key = label_key(cell or "")
            if key not in positions:
                row = rows_before + cells.index(cell) + 1
                raise StillroomError(
                    f'{source} has the label "{clipped(cell or "")}" in data row {row:,}, but the '
                    f"labels are {listed(self.values)}. Correct or clear that cell, add the label to --labels when "
                    "you distil, or choose another column with --label-column."
                )
            codes[cell] = positions[key]
        return [codes[cell] for cell in cells]

    def array(self, codes: Iterable[int]) -> np.ndarray:
        return np.fromiter(codes, int)

    def indicators(self, codes: np.ndarray) -> np.ndarray:
        """Give `[rows, labels]`, which marks each row's labels. A row with no answer has none."""
        return codes[:, None] == np.arange(len(self))

    def answer(self, code: int) -> Any:
        """Give the answer as `predict` does."""
        return self.values[code]

    def code(self, answer: Any) -> int:
        return self.values.index(answer)

    def shown(self, code: int) -> str:
        """Give the answer as a report shows it."""
        return self.values[code]

    def cell(self, code: int) -> str:
        """Give the answer as a text that `encode` reads back."""
        return self.values[code]

    def distance(self, first: int, second: int) -> float:
        """Give the loss of one answer against another, from 0 to 1."""
        return float(first != second)

    def require_words(self) -> None:
        """Refuse labels whose names would tell a language model nothing."""
        if all(_NUMBER.fullmatch(name) for name in self.names):
            first, last = self.values[0], self.values[-1]
            raise StillroomError(
                f"The labels are bare numbers ({listed(self.names)}), and a teacher needs to know what they mean. "
                "Name each one in a file, and pass it as --labels labels.toml:\n\n"
                f'    "{first}" = "negative"\n'
                f'    "{last}" = {{ name = "positive", description = "The writer is pleased." }}'
            )


def declared_labels(given: Sequence[str] | Mapping[Any, Any] | str | Path | None) -> LabelSet | None:
    """Read `--labels`: the labels themselves, one TOML file, or a mapping of the file's shape."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        return _from_mapping(given, "--labels")

    words = [str(given)] if isinstance(given, str | Path) else [str(word).strip() for word in given]
    if not words:
        return None
    if isinstance(given, Path) or (len(words) == 1 and words[0].lower().endswith(".toml")):
        return _from_mapping(_read_toml(Path(words[0])), words[0])
    if any(word.lower().endswith(".toml") for word in words):
        raise StillroomError(f"--labels got {listed(words)}. Give it either the labels or one TOML file.")
    return _checked([Label(word) for word in words], "--labels")


def resolve_labels(declared: LabelSet | None, cells: Sequence[str | None], source: str) -> LabelSet:
    """Settle the task's labels, from those declared and those in the table's label column."""
    spellings: dict[str, str] = {}
    for spelling, _ in Counter(cell.strip() for cell in cells if cell and cell.strip()).most_common():
        spellings.setdefault(label_key(spelling), spelling)
        if declared is None and len(spellings) > MAX_LABELS:
            raise StillroomError(
                f"{source} has more than {MAX_LABELS:,} different labels, which is the limit. This may be the wrong "
                "column: choose another with --label-column."
            )

    if declared is not None:
        declared.encode(cells, source)
        respelled = [
            replace(
                label, value=spellings.get(label_key(label.value), spellings.get(label_key(label.name), label.value))
            )
            for label in declared.labels
        ]
        return replace(declared, labels=tuple(respelled))

    if not spellings:
        raise StillroomError(
            f"{source} has no labels. List the ones you want with --labels, or name their column with --label-column."
        )
    if len(spellings) == 1:
        raise StillroomError(
            f'{source} has only one label, "{listed(spellings.values())}", and a classifier needs at least two. '
            "List them all with --labels, or choose another column with --label-column."
        )
    _warn_of_near_twins(spellings, source)
    order = sorted(spellings, key=lambda key: (float(key) if _NUMBER.fullmatch(key) else float("inf"), key))
    return LabelSet(tuple(Label(spellings[key]) for key in order))


def _warn_of_near_twins(spellings: Mapping[str, str], source: str) -> None:
    """A stray full stop is probably a slip, but only the user knows."""
    groups: dict[str, list[str]] = {}
    for key, spelling in spellings.items():
        if not _NUMBER.fullmatch(key):
            groups.setdefault(re.sub(r"[\s.,;:_'\"\u200b]|(?<=\w)-(?=\w)", "", key), []).append(f'"{spelling}"')
    if twins := [" and ".join(group) for group in groups.values() if len(group) > 1]:
        warn(f"{source} has labels that differ only in punctuation: {listed(twins)}. They count as different labels.")


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StillroomError(f"Cannot read the labels file {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise StillroomError(f"{path} is not in UTF-8, as TOML must be. Save it again as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise StillroomError(
            f"{path} is not valid TOML: {error}. {_FILE_FORM} A label with spaces or accents needs quotes."
        ) from error


def _from_mapping(entries: Mapping[Any, Any], origin: str) -> LabelSet:
    if isinstance(inner := entries.get("labels"), Mapping) and not set(inner) <= {"name", "description"}:
        if strays := [str(key) for key in entries if key != "labels"]:
            raise StillroomError(f"{origin} has {listed(strays)} outside [labels]. Move or remove that.")
        entries = inner

    labels = []
    for value, entry in entries.items():
        fields = entry if isinstance(entry, Mapping) else {"name": entry}
        for key, text in fields.items():
            if key not in ("name", "description"):
                raise StillroomError(f'{origin} has an unknown key "{key}" under the label "{value}". {_FILE_FORM}')
            if not isinstance(text, str):
                raise StillroomError(f'{origin} gives {text!r}, not text, as the {key} of "{value}". {_FILE_FORM}')
        labels.append(Label(str(value).strip(), **{key: text.strip() for key, text in fields.items()}))
    return _checked(labels, origin)


def _checked(labels: list[Label], origin: str) -> LabelSet:
    if len(labels) > MAX_LABELS:
        raise StillroomError(f"{origin} has {len(labels):,} labels, and the limit is {MAX_LABELS:,}. Merge some.")
    if not all(label.value for label in labels):
        raise StillroomError(f"{origin} has an empty label. Name it or remove it.")
    if len(labels) < 2:
        found = f'only one label, "{labels[0].value}"' if labels else "no labels"
        raise StillroomError(
            f"{origin} has {found}, and a classifier needs at least two. "
            "List them with spaces between, as in --labels negative positive, or in a .toml file."
        )

    owners: dict[str, int] = {}
    for position, label in enumerate(labels):
        for word in (label.value, label.name):
            if owners.setdefault(label_key(word), position) != position:
                raise StillroomError(
                    f'{origin} has "{word}" twice (case and outer spaces do not count). Give each label once.'
                )
    return LabelSet(tuple(labels))


def clipped(word: str) -> str:
    return word if len(word) <= 60 else word[:60] + "…"
