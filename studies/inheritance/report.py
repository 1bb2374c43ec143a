"""The measures, the tables and the plot."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import rankdata, spearmanr, wasserstein_distance

from stillroom.core.metrics import auroc, figures
from stillroom.data.task import OneLabel
from studies.comparisons import Finding, Results, Side
from studies.inheritance.design import (
    ARMS,
    CONTROLLED,
    CONTROLS,
    NOISES,
    OF_CONTROLS,
    PERMUTED,
    QUALITY,
    QUESTIONS,
    SHIFTS,
    TEACHERS,
)
from studies.pages import COLOURS, POINTS, curve, family, marked, panels, spelled, table
from studies.runner import Result
from studies.statistics import crossed, pseudo_values

TITLES = ("Accuracy, %", "ECE", "NLL", "Brier", "AUROC", "Wasserstein")
MAIN_TITLES = {"main": "Rank", "beyond": "Beyond entropy", "amount": "Miss"}
KINDS = ("aleatoric", "epistemic")


def measure(result: Result, name: str) -> np.ndarray:
    """A model with no epistemic part is judged by its entropy."""
    name, _, shift = name.partition("@")
    name, by_entropy, _ = name.partition(" by entropy")
    doubt = "entropy" if by_entropy or "test epistemic" not in result else "epistemic"
    own, probabilities, truth = result[f"test {doubt}"], result["probabilities"], result["truth"]
    scored = OneLabel.scored(probabilities, truth)

    match name:
        case "accuracy":
            return ~scored.wrong
        case "trivial":
            return truth == result["commonest"]
        case "nll" | "brier":
            return getattr(scored, name)
        case "ece":
            return pseudo_values(lambda rows: figures(scored[rows])["ece"], np.arange(len(truth)))
        case "auroc":
            return pseudo_values(lambda *sets: auroc(*sets)[0], own, result[f"foreign {doubt}"])
        case "wasserstein":
            return pseudo_values(wasserstein_distance, own, result[f"foreign {doubt}"])
        case "rank":
            return pseudo_values(lambda *pair: spearmanr(*pair).statistic, own, result["taught"])
        case "rank beyond entropy":
            return pseudo_values(_partial_rank, own, result["taught"], result["test entropy"])
        case "miss":
            return np.abs(own - result["taught"])
        case "aleatoric" | "epistemic":
            role = shift if int(shift or 0) else "test"
            values = result[f"{role} epistemic"]
            values = values if name == "epistemic" else result[f"{role} entropy"] - values
            return values[: len(result[f"{SHIFTS[0]} entropy"])] if shift else values
    return result[name]


def _partial_rank(*columns: np.ndarray) -> float:
    """Spearman's correlation of the first two, with the third held fixed."""
    (_, both, first), (_, _, second), _ = np.corrcoef(rankdata(columns, axis=1))
    return (both - first * second) / np.sqrt((1 - first**2) * (1 - second**2))


def advantage(results: Results, side: Side) -> np.ndarray:
    return results.difference(side, side._replace(measure="trivial"))


def tables(results: Results, findings: Sequence[Finding]) -> dict[str, str]:
    def value(task: str, arm: str, name: str) -> str:
        return spelled(results.estimate(Side(task, arm, name)), **_form(name))

    def columns(*names: str) -> zip:
        return zip(
            *([marked(one, **_form(one.comparison.first.measure)) for one in family(findings, name)] for name in names),
            strict=True,
        )

    def speed_up(task: str, teacher: str) -> str:
        each = results.of(task, f"{teacher}-teacher")[0]["speed-ups"]
        return spelled(crossed(each[None]), digits=0)

    def main(title: str, finding: Finding) -> list[str]:
        true, permuted = finding.comparison.first, finding.comparison.second
        label = f"{title}: {true.task}, {ARMS[true.arm].teacher}"
        return [label, value(*true), value(*permuted), marked(finding, **_form(true.measure))]

    grid, models = list(product(QUESTIONS, TEACHERS)), ("teacher", "tempered", "dirichlet", "softmax")
    claims = ("as accurate", "better calibrated", "than tempered", "heads", "rank over entropy", "auroc over entropy")
    return {
        "main": table(
            ["", "True spread", "Permuted", "Difference"],
            (main(title, one) for name, title in MAIN_TITLES.items() for one in family(findings, name)),
        ),
        "claims": table(
            [
                "Dirichlet student minus",
                "Teacher: accuracy",
                "Teacher: ECE",
                "Tempered teacher: ECE",
                "Softmax: accuracy",
                "Softmax: rank",
                "Softmax: AUROC",
                "Speed-up",
            ],
            ([", ".join(pair), *cells, speed_up(*pair)] for pair, cells in zip(grid, columns(*claims), strict=True)),
        ),
        "grid": table(
            ["", *TITLES],
            (
                [f"{task}, {teacher}: {model}", *(value(task, f"{teacher}-{model}", name) for name in QUALITY)]
                for (task, teacher), model in product(grid, models)
            ),
        ),
        **{f"controls on {task}": _controls(results, findings, task) for task in CONTROLLED},
        "noise and shift": table(
            ["Change in nats", *(f"{rate}% noise" for rate in NOISES), *(f"{share}% shift" for share in SHIFTS)],
            _noise_and_shift(findings),
        ),
    }


def _form(name: str) -> dict:
    return POINTS if name == "accuracy" else {"digits": 2} if name.startswith(("rank", "auroc")) else {}


def _controls(results: Results, findings: Sequence[Finding], task: str) -> str:
    changes = {one.comparison.first: one for one in findings if one.comparison.family.startswith("controls")}
    rows = []

    def cell(side: Side) -> str:
        if side.measure == "miss" and not ARMS[side.arm].has_spread:
            return ""
        form = _form(side.measure)
        return marked(changes[side], **form) if side in changes else spelled(results.estimate(side), **form)

    for teacher in TEACHERS:
        for arm in (
            f"{teacher}-dirichlet",
            *(name for name, one in (PERMUTED | CONTROLS).items() if one.teacher == teacher),
        ):
            step = np.median([one["step"] for one in results.of(task, arm)])
            label = f"**{arm}**" if arm.endswith("dirichlet") else arm
            rows.append([label, *(cell(Side(task, arm, name)) for name in OF_CONTROLS), f"{step:.0f}"])
    return table([task, *TITLES, "Rank", "Miss", "Stopping loss", "At step"], rows)


def _noise_and_shift(findings: Sequence[Finding]) -> list[list[str]]:
    noise, shift = (iter(family(findings, name)) for name in ("noise", "shift"))
    return [
        [f"{task}, {model}: {kind}", *(marked(next(noise)) for _ in NOISES), *(marked(next(shift)) for _ in SHIFTS)]
        for task, model, kind in product(CONTROLLED, ("teacher", "student"), KINDS)
    ]


def plot(results: Results) -> Figure:
    figure, every = panels(len(CONTROLLED), 3)
    for row, task in enumerate(CONTROLLED):
        scatter, noisy, shifted = every[3 * row : 3 * row + 3]
        for arm, label, colour in ("permuted", "permuted spread", COLOURS[0]), ("dirichlet", "true spread", COLOURS[3]):
            first = results.of(task, f"laplace-{arm}")[0]
            scatter.scatter(
                *(first[name].clip(min=1e-4) for name in ("taught", "test epistemic")),
                5,
                colour,
                label=label,
                alpha=0.6,
                linewidths=0,
            )
        scatter.axline((0.01, 0.01), (0.1, 0.1), color="black", linestyle=":", linewidth=0.8)
        scatter.set(xscale="log", yscale="log", xlabel="Teacher's epistemic", ylabel=f"{task}: student's epistemic")

        for (model, line), (kind, colour) in product(
            (("teacher", "--"), ("dirichlet", "-")), zip(KINDS, COLOURS[1:], strict=False)
        ):
            style = {"color": colour, "linestyle": line, "label": f"{kind}, {model.replace('dirichlet', 'student')}"}
            arms = [f"laplace-{model}", *(f"noise-{rate}-{model}" for rate in NOISES)]
            curve(noisy, (0, *NOISES), [results.estimate(Side(task, arm, kind)) for arm in arms], **style)
            sides = [Side(task, arms[0], f"{kind}@{share}") for share in (0, *SHIFTS)]
            curve(shifted, (0, *SHIFTS), list(map(results.estimate, sides)), **style)
        noisy.set(xlabel="Labels changed, %", ylabel="Nats", xticks=(0, *NOISES), ylim=(0, None))
        shifted.set(xlabel="Words replaced, %", xticks=(0, *SHIFTS), ylim=(0, None))
    every[0].legend(frameon=False, markerscale=3, loc="upper left")
    figure.legend(*every[1].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure
