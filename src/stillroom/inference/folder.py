"""The model folder: where it is, and what `stillroom.json` says. It holds no row of anyone's data."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stillroom.core import hub
from stillroom.core.errors import StillroomError, writing
from stillroom.core.hashing import file_digest
from stillroom.core.labels import Label, LabelSet
from stillroom.trust.rule import Certificate, Rule

FORMAT = 1
MANIFEST, GRAPH, TOKENIZER = "stillroom.json", "model.onnx", "tokenizer.json"
GRAPH_FILES = "model*.onnx*"  # With their external data, and an elastic model's smaller budgets.
FILES = (MANIFEST, TOKENIZER, GRAPH_FILES)  # All that predicting reads.
AUTO = "auto"


@dataclass(frozen=True, kw_only=True)
class Offer:
    """One way to run an elastic model, with a rule and a certificate of its own."""

    budgets: tuple[int, ...]
    """One budget, or the two of a cascade."""
    rerun_below: float
    """A cascade reruns the rows whose confidence is below this."""
    rule: Rule
    certificate: Certificate
    candidate_threshold: float


@dataclass(frozen=True, kw_only=True)
class Manifest:
    labels: LabelSet
    text_columns: tuple[str, ...]
    rule: Rule
    certificate: Certificate
    candidate_threshold: float
    novelty_rows: int
    """How many held-out rows set the percentiles."""
    pad_id: int
    int8: bool
    student: str
    teacher: str
    versions: dict[str, str]
    offers: dict[str, Offer] = field(default_factory=dict)
    """An elastic model's, by the value of `--budget`."""
    budget: str | None = None
    """The offer whose rule, certificate and threshold stand above."""

    def at(self, budget: int | str | None) -> "Manifest":
        if budget is None:
            return self
        if not self.offers:
            raise StillroomError(
                f"This model's student, {self.student}, is not elastic, so it has no budgets. Drop the budget, or"
                " distil with --student elastic."
            )
        if (name := str(budget).strip().lower()) not in self.offers:
            raise StillroomError(f"This model has no budget {budget}. Give one of {', '.join(self.offers)}.")
        offer = self.offers[name]
        promise: dict[str, Any] = {
            part: getattr(offer, part) for part in ("rule", "certificate", "candidate_threshold")
        }
        return replace(self, budget=name, **promise)

    @property
    def graphs(self) -> list[str]:
        """The files that predicting runs, in order."""
        if self.budget is None:
            return [GRAPH]
        largest = max(offer.budgets[-1] for offer in self.offers.values())
        return [graph_file(budget, largest) for budget in self.offers[self.budget].budgets]

    def save(self, folder: Path) -> None:
        """The graph and the tokenizer must be in `folder` already."""
        checksums = {file.name: file_digest(file) for file in [*sorted(folder.glob(GRAPH_FILES)), folder / TOKENIZER]}
        fields = {"format": FORMAT} | asdict(self) | asdict(self.labels) | {"sha256": checksums}
        (folder / MANIFEST).write_text(json.dumps(fields, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            if (version := fields.pop("format")) > FORMAT:
                raise StillroomError(
                    f"{folder} is in format {version}, and this stillroom reads formats up to {FORMAT}."
                    " Upgrade stillroom to open it."
                )
            for name, digest in fields.pop("sha256").items():
                if not (folder / name).is_file() or file_digest(folder / name) != digest:
                    raise damaged(folder, name)
            parts = {
                "pad_id": int(fields["pad_id"]),
                "novelty_rows": int(fields["novelty_rows"]),
                "labels": LabelSet(tuple(Label(**label) for label in fields["labels"])),
                "text_columns": tuple(fields["text_columns"]),
                "offers": {
                    name: Offer(budgets=tuple(offer["budgets"]), rerun_below=offer["rerun_below"], **_promise(offer))
                    for name, offer in fields.get("offers", {}).items()
                },
            }
            manifest = cls(**fields | parts | _promise(fields))
            if not all((folder / name).is_file() for name in manifest.graphs):
                raise damaged(folder, MANIFEST)
            return manifest
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(folder, MANIFEST) from error


def graph_file(budget: int, largest: int) -> str:
    return GRAPH if budget == largest else f"model.k{budget}.onnx"


def _promise(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        "rule": Rule(**{name: float(value) for name, value in fields["rule"].items()}),
        "certificate": Certificate(**fields["certificate"]),
        "candidate_threshold": float(fields["candidate_threshold"]),
    }


def damaged(folder: Path, file: str) -> StillroomError:
    state = "is damaged" if (folder / file).exists() else "is missing"
    return StillroomError(f"{folder / file} {state}. Copy the model folder again, or run `stillroom distill` again.")


def model_files(folder: Path) -> dict[str, bytes]:
    """A model in a form that can go to another process or machine."""
    return {file.name: file.read_bytes() for pattern in FILES for file in folder.glob(pattern)}


@contextmanager
def unpacked(files: dict[str, bytes]) -> Iterator[Path]:
    with TemporaryDirectory(prefix="stillroom-", ignore_cleanup_errors=True) as folder:
        with writing(folder):
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
        yield Path(folder)


def locate(model: str | Path) -> Path:
    """The model folder that a model folder, a run folder or a Hub id stands for."""
    path = hub.folder(model, [f"{place}{file}" for place in ("", "model/") for file in FILES])
    for folder in (path, path / "model"):
        if (folder / MANIFEST).is_file():
            return folder
    problem = f"{model} holds no {MANIFEST}" if path.is_dir() else f"There is no folder {model}"
    raise StillroomError(f"{problem}. Give the folder that `stillroom distill --out` wrote, or such a model's Hub id.")
