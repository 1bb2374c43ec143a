"""The model folder: where it is, and what `stillroom.json` says. It holds no row of anyone's data."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import TypeAdapter

from stillroom.core import hub
from stillroom.core.errors import StillroomError, writing
from stillroom.core.files import atomic_file
from stillroom.core.hashing import file_digest
from stillroom.core.label_sets import MultiLabelSet
from stillroom.core.labels import LabelSet
from stillroom.data.several_labels import Decision
from stillroom.data.task import TaskKind
from stillroom.inference.migration import from_format_1
from stillroom.inference.policy import AUTO, FULL, Policy, Stage
from stillroom.llm.conversation import Conversation
from stillroom.trust.ledger import Ledger

FORMAT = 2
MANIFEST = "stillroom.json"
TOKENIZER = "tokenizer.json"
GRAPH_FILES = "model*.onnx*"  # These are the stages' graphs and their external data.
FILES = (MANIFEST, TOKENIZER, GRAPH_FILES)  # All that predicting reads.


@dataclass(frozen=True, kw_only=True)
class Manifest:
    task: TaskKind
    labels: LabelSet
    decision: Decision | None = None
    """How the probabilities become a row's labels, if it may have several."""
    text_columns: tuple[str, ...]
    stages: tuple[Stage, ...]
    """They run from the cheapest to the whole model."""
    policies: dict[str, Policy]
    """Their names are the values of `--budget`."""
    default_policy: str
    ledger: Ledger
    novelty_rows: int
    """How many held-out rows set the percentiles."""
    pad_id: int
    int8: bool
    student: str
    teacher: str
    commits: dict[str, str]
    """The Hub's commit of the student and of the teacher, under those words, where they came from the Hub."""
    versions: dict[str, str]
    conversation: Conversation | None = None
    """How the user's LLM is asked about a text, if a log or an endpoint has shown that."""
    sha256: dict[str, str] = field(default_factory=dict)
    """The checksums of the graphs and the tokenizer, as they were when the manifest was saved."""

    def __post_init__(self) -> None:
        used = {name for policy in self.policies.values() for name in policy.route.stages}
        if self.default_policy not in self.policies or not used <= {stage.name for stage in self.stages}:
            raise ValueError("A policy or a stage is named and not defined.")
        if self.task == "multi-label":
            if self.decision is None or len(self.decision.thresholds) != len(self.labels):
                raise ValueError("Each of several labels needs a threshold.")
            object.__setattr__(self, "labels", MultiLabelSet(self.labels.labels))

    @property
    def is_elastic(self) -> bool:
        """Whether it is an elastic state-space model, whose predictions have the column `budget`."""
        return self.stages[-1].budget is not None

    def policy_name(self, budget: int | str | None) -> str:
        """Give the name of the policy that a user's `budget` stands for."""
        if budget is None:
            return self.default_policy
        name = str(budget).strip().lower()
        if name == FULL or (self._depth and name == str(self._depth)):
            name = name if name in self.policies else self.stages[-1].name
        if name == AUTO and list(self.policies) == [FULL]:
            name = FULL
        if name in self.policies:
            return name

        if list(self.policies) == [FULL]:
            raise StillroomError(
                f"This model, made of {self.student}, has only one stage, so it has no budgets. Drop the budget, or"
                " distil with an encoder as the student, or with --student elastic."
            )
        raise StillroomError(f"This model has no budget {budget}. Give one of {', '.join(self.policies)}.")

    @property
    def _depth(self) -> int | None:
        """The number of an encoder's blocks, if it has a segment that ends with the last."""
        ends = [stage.budget for stage in self.stages if stage.budget and stage.name not in self.policies]
        return max(ends) if ends and AUTO in self.policies and not self.is_elastic else None

    def stages_of(self, policy: Policy) -> list[Stage]:
        by_name = {stage.name: stage for stage in self.stages}
        return [by_name[name] for name in policy.route.stages]

    def save(self, folder: Path) -> None:
        """The graphs and the tokenizer must be in `folder` already.

        A program that runs `model.onnx` by itself reads `labels` and `rule` at the top of the file. So the rule and the
        certificate of the policy that runs only that graph are copied there. They are never read back.
        """
        alone = (policy for policy in self.policies.values() if policy.route.stages == (self.stages[-1].name,))
        whole = next(alone, self.policies[self.default_policy])
        checksums = {file.name: file_digest(file) for file in [*sorted(folder.glob(GRAPH_FILES)), folder / TOKENIZER]}

        fields = {"format": FORMAT} | asdict(self) | asdict(self.labels)
        fields |= {
            "rule": asdict(whole.rule),
            "certificate": whole.certificate.summary(),
            "candidate_threshold": whole.candidate_threshold,
            "sha256": checksums,
        }
        with atomic_file(folder / MANIFEST) as draft:
            draft.write_text(json.dumps(fields, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Give the manifest of any format up to the present one, without a look at the other files."""
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            if (version := fields["format"]) > FORMAT:
                raise StillroomError(
                    f"{folder} is in format {version}, and this stillroom reads formats up to {FORMAT}."
                    " Upgrade stillroom to open it."
                )
            if version == 1:
                fields = from_format_1(fields)
            fields["labels"] = {"labels": fields["labels"]}
            return TypeAdapter(cls).validate_json(json.dumps(fields), strict=True)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise damaged(folder, MANIFEST) from error

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        """Give the manifest, once every file that it names has proved whole."""
        manifest = cls.read(folder)
        if not {TOKENIZER, *(stage.graph for stage in manifest.stages)} <= manifest.sha256.keys():
            raise damaged(folder, MANIFEST)
        for name, digest in manifest.sha256.items():
            try:
                whole = file_digest(folder / name) == digest
            except OSError as error:
                raise damaged(folder, name) from error
            if not whole:
                raise damaged(folder, name)
        return manifest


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
