"""One student or teacher, and what it makes of each set of texts."""

from dataclasses import replace

import numpy as np
from scipy.special import entr, log_softmax, softmax

from stillroom.data.opinions import Opinions
from stillroom.data.targets import Examples, Targets
from stillroom.students.fitting import run_student
from stillroom.students.losses import dirichlet_epistemic
from stillroom.students.settings import DirichletSettings
from stillroom.trust.calibration import fit_temperature
from studies.inheritance.design import ARMS, Arm
from studies.inheritance.material import Material, material
from studies.inheritance.teachers import OTHER_SEED, opinions, start_from_teacher
from studies.runner import Bench, Cell, Result


def run(bench: Bench, cell: Cell) -> Result:
    arm = ARMS[cell.arm]
    taught, speed_ups = opinions(bench, cell, arm)
    return described(bench, cell, arm, taught) | {"speed-ups": speed_ups}


def described(bench: Bench, cell: Cell, arm: Arm, taught: dict[str, Opinions]) -> Result:
    """Give the result of the teacher whose opinions are `taught`, or of a student that is trained on them."""
    rows = material(bench, cell.task)
    result = _student(bench, cell, arm, rows, taught) if arm.model == "student" else _teacher(arm, rows, taught)
    return result | {
        "truth": rows.truth["test"],
        "commonest": np.bincount(rows.truth["transfer"]).argmax(),
        "taught": taught["test"].epistemic(),
    }


def _teacher(arm: Arm, rows: Material, taught: dict[str, Opinions]) -> Result:
    result = {}
    temperature = fit_temperature(np.log(taught["tuning"].mean()), rows.labelled("tuning").targets.mean)
    for role, each in taught.items():
        mean = softmax(np.log(each.mean()) / temperature, 1) if arm.model == "tempered" else each.mean()
        result |= _described(role, mean, each.epistemic() if arm.model == "teacher" else None)
    return result


def _student(bench: Bench, cell: Cell, arm: Arm, rows: Material, taught: dict[str, Opinions]) -> Result:
    """Nothing is calibrated afterwards, so whatever calibration a student has, it learned."""
    learner = rows.learner(
        seed=cell.seed, head=arm.head, dirichlet=DirichletSettings(form=arm.form, precision=arm.precision)
    )
    tuning = rows.labelled("tuning", arm.noise)
    if arm.stop == "teacher":
        tuning = replace(tuning, targets=Targets.of_labels(taught["tuning"].mean()))
    if arm.targets == "labels":  # As many steps as the others get.
        training = rows.labelled("transfer")
        epochs = bench.scale.epochs * len(rows.texts["transfer"]) / len(training.texts)
        learner.recipe = replace(learner.recipe, training=replace(learner.recipe.training, epochs=epochs))
    else:
        training = Examples(rows.texts["transfer"], _targets(arm, taught["transfer"], cell.seed))

    if arm.start == "random":
        learner.prepare(training, tuning)
    else:
        seed = cell.seed % bench.scale.teachers + (OTHER_SEED if arm.start == "other" else 0)
        start_from_teacher(bench, cell.task, arm.noise, seed, learner)
    step = learner.fit(training, tuning, bench.scratch(cell)).best[0]

    result = {"step": np.array(step)}
    for role in (role for role in taught if role != "transfer"):
        outputs = run_student(learner.student, bench.hardware, learner.tokens(rows.texts[role]))
        logits, probabilities = outputs.logits.numpy(), outputs.logits.double().softmax(1)
        epistemic = None
        if outputs.log_precision is not None:
            epistemic = dirichlet_epistemic(probabilities, outputs.log_precision.double().exp()).numpy()
        result |= _described(role, probabilities.numpy(), epistemic)
        if role == "tuning":
            calibrated = log_softmax(logits / fit_temperature(logits, tuning.targets.mean), axis=1)
            result["stopping"] = -(tuning.targets.mean * calibrated).sum(1)
    return result


def _targets(arm: Arm, taught: Opinions, seed: int) -> Targets:
    targets = Targets.of_opinions(taught)
    if arm.targets == "hard":
        return Targets.of_labels(np.eye(targets.mean.shape[1])[targets.mean.argmax(1)])
    if arm.targets == "permuted":  # Each row keeps its mean, and gets the disagreement of another.
        return replace(targets, epistemic=np.random.default_rng(seed).permutation(targets.epistemic))
    if arm.targets in ("heaviest", "lightest"):
        member = taught.weights[0].argsort()[-1 if arm.targets == "heaviest" else 0]
        return Targets.of_labels(np.exp(taught.log_probs[:, member]))
    return targets


def _described(role: str, probabilities: np.ndarray, epistemic: np.ndarray | None) -> Result:
    result = {f"{role} entropy": entr(probabilities).sum(1)}
    if role == "test":
        result["probabilities"] = probabilities
    return result if epistemic is None else result | {f"{role} epistemic": epistemic}
