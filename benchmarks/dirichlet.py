"""The Dirichlet forms, and the perturbations, side by side on one teacher's opinions.

    python benchmarks/dirichlet.py DATA [CASE ...]

Small runs with a small student, judged on audit rows of the training split, so that the default is not chosen on a
test split.
"""

import argparse
import copy
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from accuracy import first_steps, training_table
from scipy.special import entr
from scipy.stats import spearmanr

from stillroom.core.metrics import figures
from stillroom.data.supervision import Supervision
from stillroom.data.task import OneLabel
from stillroom.distillation.settings import DistillSettings
from stillroom.students.fitting import run_student
from stillroom.students.losses import dirichlet_epistemic
from stillroom.students.settings import DirichletSettings
from stillroom.trust.calibration import fit_temperature

STUDENT = "sentence-transformers/all-MiniLM-L6-v2"
FORMS = ("matched", "reverse-kl", "softplus", "fixed", "learned")
CASES = {
    "banking77": (1600, {"teacher": "laplace", "teacher_rows": 1500, "perturbations": 500}),
    "sst2": (0, {"teacher_rows": 1500, "prompts": {"per_row": 2}}),
}


def judged(learner, supervision, prompt, audit, opinions, truth, scratch):
    learner.learn(supervision, prompt, scratch)
    tuning = supervision.tuning()
    tuned, outputs = (
        run_student(learner.student, learner.hardware, learner.tokens(texts)) for texts in (tuning.texts, audit.texts)
    )
    temperature = fit_temperature(tuned.logits.numpy(), tuning.targets.mean)
    probabilities = OneLabel.probabilities(outputs.logits.double().numpy(), temperature)
    epistemic = dirichlet_epistemic(torch.tensor(probabilities), outputs.log_precision.double().exp()).numpy()

    taught = len(opinions)
    return scores(probabilities, truth) | {
        "spearman": spearmanr(opinions.epistemic(), epistemic[:taught]).statistic,
        "entropy's spearman": spearmanr(opinions.epistemic(), entr(probabilities).sum(1)[:taught]).statistic,
        "mean epistemic": epistemic[:taught].mean(),
    }


def scores(probabilities, truth):
    found = figures(OneLabel.scored(probabilities, truth))
    return {name: found[name] for name in ("accuracy", "nll")}


def compare(table, settings, scratch):
    development, audit, start, teacher = first_steps(table, settings, scratch)
    teaching, opinions = teacher.answer(development, audit.rows.without_labels())
    truth = audit.rows.truth if audit.against == "labels" else OneLabel.decide(opinions.mean())
    print(f"  {len(truth)} held-out rows, {len(opinions)} with a teacher's answer")
    show("teacher", scores(opinions.mean(), truth[: len(opinions)]) | {"mean epistemic": opinions.epistemic().mean()})

    answers = teaching.answers
    arms = [(form, form, answers) for form in FORMS]
    if answers.further_texts:
        arms.insert(1, ("matched, unperturbed", "matched", replace(answers, further_texts=[], further_opinions=None)))
    for arm, form, given in arms:
        learner = copy.deepcopy(start, {id(start._embeddings): start._embeddings})
        learner.recipe = replace(start.recipe, dirichlet=DirichletSettings(form=form))
        supervision = Supervision.of(development, given)
        show(arm, judged(learner, supervision, teaching.heaviest_prompt, audit.rows, opinions, truth, scratch))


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
        print(f"{name}:")
        with tempfile.TemporaryDirectory() as scratch:
            compare(table, DistillSettings(labels=labels, student=STUDENT, **changes), Path(scratch))


if __name__ == "__main__":
    main()
