"""A run folder, opened for its labelling loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from stillroom.core.errors import StillroomError
from stillroom.core.run_folder import METRICS, MODEL
from stillroom.data.several_labels import task_of
from stillroom.inference.folder import MANIFEST, Manifest
from stillroom.inference.policy import GRAPH, Policy
from stillroom.labelling.answers import Answer, AnswerStore
from stillroom.labelling.loop import Loop, Need
from stillroom.labelling.rows import FOLDER, KeptRows
from stillroom.labelling.settings import ClaimSettings
from stillroom.trust.certificate import Certificate
from stillroom.trust.goal import Goal


@dataclass(frozen=True)
class Run:
    path: Path
    manifest: Manifest
    loop: Loop
    store: AnswerStore

    @classmethod
    def open(cls, path: str | Path, claims: ClaimSettings) -> "Run":
        path = Path(path).expanduser()
        if (path / MANIFEST).is_file() and path.resolve().name == MODEL and (path.resolve().parent / FOLDER).is_dir():
            path = path.resolve().parent
        if not (path / MODEL / MANIFEST).is_file():
            problem = f"{path} is no run folder" if path.exists() else f"There is no folder {path}"
            raise StillroomError(
                f"{problem}. Give the folder that `stillroom distill --out` wrote, which has {MODEL}/ and {METRICS}. A"
                " model folder by itself does not say which rows the model has seen."
            )

        manifest = Manifest.read(path / MODEL)
        policy = manifest.policies[manifest.default_policy]
        certificate = policy.certificate
        goal = claims.goal(manifest.labels, otherwise=usual_goal(certificate))
        reached = certificate.certified and certificate.against == "labels" and certificate.goal == goal
        kept = KeptRows.load(path, manifest)
        loop = Loop(
            task_of(manifest.labels, manifest.decision),
            kept,
            goal,
            manifest.default_policy,
            policy.rule if reached else None,
        )
        return cls(path, manifest, loop, AnswerStore(path, manifest.labels))

    @property
    def digest(self) -> str:
        return self.manifest.sha256[GRAPH]

    @property
    def policy(self) -> Policy:
        return self.manifest.policies[self.manifest.default_policy]

    def entered(self, answers: Mapping[str, Answer]) -> list[str]:
        """Give the keys of the answers that the next look adds to the last, in the order in which they were entered."""
        sampled = set(self.loop.kept.pool.keys[: self.loop.extent(self.loop.truth(answers))[0]])
        return [key for key, answer in answers.items() if key in sampled and not answer.used_by]

    def need(self, answers: Mapping[str, Answer]) -> Need:
        """Plan the next look, from those of the `answers` that earlier looks have used."""
        used = {key: answer for key, answer in answers.items() if answer.used_by}
        tested = {key: answer for key, answer in used.items() if answer.used_by == self.digest}
        return self.loop.need(self.loop.truth(used), self.loop.truth(tested), self.manifest.ledger)

    def still_needed(self, answers: Mapping[str, Answer]) -> Need:
        return self.need(answers).less(len(self.entered(answers)))


def usual_goal(certificate: Certificate) -> Goal:
    """Give what true labels are to test, where no claim is given. They cannot test agreement with an LLM."""
    return Goal.of_error(confidence=certificate.confidence) if certificate.goal.is_agreement else certificate.goal
