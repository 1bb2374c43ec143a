"""Each teacher's opinions of every set of texts. They are made once, and the cells share them."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch

from stillroom.data.opinions import Opinions
from stillroom.modeling.placement import Placement
from stillroom.modeling.pretrained import Pretrained
from stillroom.students.fitting import run_student
from stillroom.students.learners.pretrained import PretrainedLearner
from stillroom.students.networks import Logits
from stillroom.students.settings import TrainingSettings
from stillroom.teachers.linearised import LinearisedEnsemble
from stillroom.teachers.local import LocalEnsemble
from stillroom.teachers.weights import label_offsets, member_weights
from studies.inheritance.design import Arm
from studies.inheritance.material import Material, material
from studies.runner import Bench, Cell, Result

OTHER_SEED, TIMED_PARTS = 1000, 5


def opinions(bench: Bench, cell: Cell, arm: Arm) -> tuple[dict[str, Opinions], np.ndarray]:
    """By the role of the texts. Also gives the student's speed-up, on each of a few parts of the test rows."""
    seed = cell.seed % bench.scale.teachers
    if arm.teacher == "prompts":
        said = bench.shared(f"{cell.task}.prompts", lambda: _prompted(bench, cell.task))
    else:
        name = f"{cell.task}.laplace.{arm.noise}.{seed}"
        said = bench.shared(name, lambda: _laplace(bench, cell.task, arm.noise, seed))
    weights, speed_ups = said.pop("weights"), said.pop("speed-ups")
    return {role: Opinions(each, np.tile(weights, (len(each), 1))) for role, each in said.items()}, speed_ups


def start_from_teacher(bench: Bench, task: str, noise: int, seed: int, learner: PretrainedLearner) -> None:
    def adapters() -> Result:
        rows = material(bench, task)
        fine_tuned = rows.learner(seed=seed, training=TrainingSettings(epochs=bench.scale.teacher_epochs))
        labels, tuning = rows.labelled("transfer", noise), rows.labelled("tuning", noise)
        fine_tuned.prepare(labels, tuning)
        fine_tuned.fit(labels, tuning, bench.folder / "scratch")
        return {name: value.numpy() for name, value in fine_tuned.student.trained_state().items()}

    weights = bench.shared(f"{task}.adapters.{noise}.{seed}", adapters)
    learner.student.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()}, strict=False)


def _prompted(bench: Bench, task: str) -> Result:
    """The tuning rows' labels weigh the prompts and remove their leaning, as `distill` does with its labels."""
    rows = material(bench, task)
    model = Pretrained.open(bench.scale.prompted)
    prompts = rows.prompts[: bench.scale.prompts]
    teacher = LocalEnsemble(model, Placement(bench.hardware), rows.untrained.task.labels.names, prompts)

    def ask(texts: list[str], cache: Path) -> Opinions:
        with patch.dict(os.environ, STILLROOM_CACHE=str(cache)):
            return teacher.ask(texts, len(prompts))[0]

    said, speed_ups = _asked(bench, rows, ["tuning", "transfer", "foreign"], ask)
    weights = member_weights(said["tuning"], rows.truth["tuning"])
    offsets = label_offsets(said["tuning"].adjusted(weights, np.zeros(1)), rows.truth["tuning"])
    adjusted = {role: each.adjusted(weights, offsets).log_probs for role, each in said.items()}
    return adjusted | {"weights": weights, "speed-ups": speed_ups}


def _laplace(bench: Bench, task: str, noise: int, seed: int) -> Result:
    rows = material(bench, task)
    fine_tuned, tuning = rows.learner(), rows.labelled("tuning", noise)
    start_from_teacher(bench, task, noise, seed, fine_tuned)
    labelled, answers = rows.labelled("transfer").texts, bench.folder / "scratch" / "laplace.sqlite"
    teacher = LinearisedEnsemble(
        Logits(fine_tuned.student),
        Placement(bench.hardware),
        fine_tuned.tokens,
        fine_tuned.student.pad_id,
        labelled,
        seed,
        answers,
    )
    teacher.narrow(tuning.texts, tuning.targets.mean.argmax(1))

    def ask(texts: list[str], cache: Path) -> Opinions:
        teacher.answers = cache / answers.name
        return teacher.ask(texts)[0]

    roles = ["tuning", "transfer"] if noise else [role for role in rows.texts if role != "test"]
    said, speed_ups = _asked(bench, rows, roles, ask)
    return {role: each.log_probs for role, each in said.items()} | {
        "weights": said["test"].weights[0],
        "speed-ups": speed_ups,
    }


def _asked(
    bench: Bench, rows: Material, roles: list[str], ask: Callable[[list[str], Path], Opinions]
) -> tuple[dict[str, Opinions], np.ndarray]:
    """The test rows come last and from an empty cache, in parts that the teacher and a student answer in turn."""
    said = {role: ask(rows.texts[role], bench.folder / "scratch") for role in roles}
    clock = time.process_time if bench.hardware.is_cpu else time.perf_counter
    student, parts, speed_ups = rows.untrained.student, [], []
    for part in np.array_split(range(len(rows.texts["test"])), TIMED_PARTS):
        texts = [rows.texts["test"][row] for row in part]
        with TemporaryDirectory() as empty:
            start = clock()
            parts.append(ask(texts, Path(empty)).log_probs)
            between = clock()
            run_student(student, bench.hardware, rows.untrained.tokens(texts))
            speed_ups.append((between - start) / (clock() - between))
    log_probs = np.concatenate(parts)
    return said | {"test": Opinions(log_probs, np.ones(log_probs.shape[:2]))}, np.array(speed_ups)
