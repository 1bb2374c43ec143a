"""The Dirichlet forms, and the perturbations, side by side on one teacher's opinions.

    python benchmarks/dirichlet.py DATA [CASE ...]

Small runs with a small student, judged on certifying rows of the training split, so that the default is not chosen on a
test split.
"""

import argparse
import copy
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from accuracy import training_table
from scipy.special import entr, softmax
from scipy.stats import spearmanr

from stillroom.core.metrics import Scored, figures
from stillroom.distillation.lesson import targets_for
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DirichletSettings, DistillSettings
from stillroom.distillation.teaching import plan_teaching, teach
from stillroom.modeling.devices import choose_hardware
from stillroom.students.fitting import run_student
from stillroom.students.learners.pretrained import PretrainedLearner
from stillroom.students.losses import dirichlet_epistemic
from stillroom.trust.calibration import fit_temperature

STUDENT = "sentence-transformers/all-MiniLM-L6-v2"
FORMS = ("matched", "reverse-kl", "softplus", "fixed", "learned")
CASES = {
    "banking77": (1600, {"teacher": "laplace", "teacher_rows": 1500, "perturbations": 500}),
    "sst2": (0, {"teacher_rows": 1500, "prompts": {"per_row": 2}}),
}


def judged(learner, lesson, scratch):
    rows, roles = learner.rows, lesson.roles
    student = learner.learn(lesson, scratch).student.to(learner.hardware.device)
    tuning, outputs = (
        run_student(student, learner.hardware, learner.tokens_at(which)) for which in (roles.tuning, roles.certifying)
    )
    temperature = fit_temperature(tuning.logits.numpy(), targets_for(roles.tuning, rows, lesson).mean)
    probabilities = softmax(outputs.logits.double().numpy() / temperature, axis=1)
    epistemic = dirichlet_epistemic(torch.tensor(probabilities), outputs.log_precision.double().exp()).numpy()

    taught = lesson.answered(roles.certifying)
    teacher = lesson.on(roles.certifying[taught]).epistemic()
    return scores(probabilities, roles.certifying, rows, lesson) | {
        "spearman": spearmanr(teacher, epistemic[taught]).statistic,
        "entropy's spearman": spearmanr(teacher, entr(probabilities).sum(1)[taught]).statistic,
        "mean epistemic": epistemic[taught].mean(),
    }


def scores(probabilities, which, rows, lesson):
    found = figures(Scored.of(probabilities, targets_for(which, rows, lesson).mean.argmax(1)))
    return {name: found[name] for name in ("accuracy", "nll")}


def show(name, values):
    print(f"  {name}: " + ", ".join(f"{key} {value:.3f}" for key, value in values.items()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    arguments = parser.parse_args()
    logging.getLogger("stillroom").setLevel(logging.ERROR)

    for name in arguments.cases:
        labels_kept, changes = CASES[name]
        table, labels = training_table(arguments.data / name, labels_kept)
        settings = DistillSettings(labels=labels, student=STUDENT, **changes)
        start = PretrainedLearner(STUDENT, read_rows(table, settings), settings, choose_hardware())
        with tempfile.TemporaryDirectory() as scratch:
            lesson = teach(start, *plan_teaching(start), Path(scratch))
            held_out = lesson.roles.certifying[lesson.answered(lesson.roles.certifying)]
            teacher = lesson.on(held_out)
            print(f"{name}: {len(lesson.roles.certifying)} held-out rows, {len(held_out)} with a teacher's answer")
            show(
                "teacher",
                scores(teacher.mean(), held_out, start.rows, lesson) | {"mean epistemic": np.mean(teacher.epistemic())},
            )

            arms = [(form, form, lesson) for form in FORMS]
            if lesson.further_texts:
                arms.insert(
                    1, ("matched, unperturbed", "matched", replace(lesson, further_texts=[], further_opinions=None))
                )
            for arm, form, taught in arms:
                learner = copy.deepcopy(start, {id(start._embeddings): start._embeddings})
                learner.settings = replace(settings, dirichlet=DirichletSettings(form=form))
                show(arm, judged(learner, taught, Path(scratch)))


if __name__ == "__main__":
    main()
