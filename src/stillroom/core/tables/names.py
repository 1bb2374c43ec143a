"""What people call their columns, and how messages show them."""

import re
import unicodedata
from collections.abc import Collection, Iterable

TEXT_NAMES = frozenset(
    """text sentence review message body content comment tweet document description utterance query question feedback
    post abstract input response transcript sequence texte texto""".split()  # noqa: SIM905
)
LABEL_NAMES = frozenset(
    """label labels class category target intent sentiment topic gold y gold_label true_label ground_truth label_text
    label_name""".split()  # noqa: SIM905
)
PREDICTED_NAMES = frozenset(
    "prediction confidence aleatoric epistemic novelty candidates abstain reason budget".split()  # noqa: SIM905
)
USUAL_NAMES = TEXT_NAMES | LABEL_NAMES | {"id", "idx", "index", "title", "subject", "date", "timestamp", "prediction"}


def name_key(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().casefold())


def name_words(name: str) -> list[str]:
    """Split review_text, reviewText and "Review text" alike."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_usual(name: str, among: frozenset[str] = USUAL_NAMES) -> bool:
    return len(name) < 40 and "_".join(name_words(name)) in among


def matching(names: Collection[str], wanted: str) -> list[str]:
    """The name itself if it is there, and else those that differ from it only in case or outer spaces."""
    return [wanted] if wanted in names else [name for name in names if name_key(name) == name_key(str(wanted))]


def listed(names: Iterable[str]) -> str:
    clipped = [name if len(name) <= 60 else name[:60] + "…" for name in names]
    return ", ".join(clipped[:20]) + (f" and {len(clipped) - 20:,} more" if len(clipped) > 20 else "")


def distinct_names(cells: Iterable[str]) -> list[str]:
    """Make a header's cells into column names: a blank one is column_N, and a second "text" is text_2."""
    given = [cell.strip() for cell in cells]
    taken = set(given)
    names: dict[str, None] = {}
    for position, cell in enumerate(given, start=1):
        name = stem = cell or f"column_{position}"
        copy = 1
        while name in names or (name != cell and name in taken):
            copy += 1
            name = f"{stem}_{copy}"
        names[name] = None
    return list(names)
