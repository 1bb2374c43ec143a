"""The arms and the comparisons."""

from itertools import product

from studies.comparisons import Comparison, Side
from studies.inheritance.design import QUESTIONS, SCALES, Arm, Scale
from studies.runner import Cell

__all__ = ["ARMS", "SCALES", "cells", "comparisons"]

ARMS = {
    "teacher": Arm("mixed", model="teacher"),
    "dirichlet": Arm("mixed"),
    "permuted": Arm("mixed", targets="permuted"),
}


def cells(scale: Scale) -> list[Cell]:
    return [
        Cell(task, name, seed)
        for task, (name, arm) in product(QUESTIONS, ARMS.items())
        for seed in range(scale.seeds[1] if arm.model == "student" else 1)
    ]


def comparisons(scale: Scale) -> list[Comparison]:
    named = [
        Comparison("errors", Side(task, arm, "errors"), Side(task, arm, "errors by entropy"))
        for task, arm in product(QUESTIONS, ("teacher", "dirichlet"))
    ]
    return named + [
        Comparison("rank", Side(task, "dirichlet", "rank"), Side(task, "permuted", "rank")) for task in QUESTIONS
    ]
