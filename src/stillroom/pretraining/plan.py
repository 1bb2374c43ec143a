"""What a run would train on, and what each alternative would cost, without training."""

from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from stillroom.core.batching import length_batches
from stillroom.core.progress import counted
from stillroom.pretraining.batches import packed_rows
from stillroom.pretraining.data_schedule import DataSchedule, Part

SAMPLED_STEPS = 50
USUAL_BATCH = 8  # Documents, in a trainer that neither packs nor sorts.
BAR = 40
SHOWN_CHARACTERS = 200  # At each end of a long stretch.


def describe(data_schedule: DataSchedule, length: int, micro_batch: int) -> dict[str, Any]:
    part = data_schedule.parts[0]
    targets = data_schedule.spans.targets
    sizes = part.corpus.sizes - 1
    edges = 2 ** np.arange(int(sizes.max() - 1).bit_length() + 1)
    counts = np.bincount(np.searchsorted(edges, sizes), minlength=len(edges))
    first = counts.nonzero()[0][0]
    return vars(part.corpus.tally) | {
        "corpus_tokens": int(sizes.sum()),
        "held_out_tokens": part.held_out.tokens,
        "split_documents": int((sizes > length).sum()),
        "histogram": dict(zip(map(str, edges[first:]), counts[first:].tolist(), strict=True)),
        "length": length,
        "tokens": data_schedule.spans.tokens,
        "replay_tokens": sum(data_schedule.tokens_from[1:]),
        "tokens_per_step": data_schedule.tokens_per_step,
        "steps": len(data_schedule),
        "padding": _padding(data_schedule, length, micro_batch),
        "weights": {name: _inequality(weights, targets) for name, weights in _weights(data_schedule).items()},
    }


def example(part: Part, tokenizer: Any) -> str:
    """Give the first piece that trains, with brackets around the tokens that the loss counts."""
    (piece,) = part.corpus.read(part.training[:1])
    shown = ""
    for trained, pairs in groupby(zip([False, *piece.counted], piece.tokens.tolist(), strict=True), itemgetter(0)):
        text = tokenizer.backend_tokenizer.decode([token for _, token in pairs], skip_special_tokens=False)
        if len(text) > 2 * SHOWN_CHARACTERS:
            text = f"{text[:SHOWN_CHARACTERS]} … {text[-SHOWN_CHARACTERS:]}"
        shown += f"⟦{text}⟧" if trained else text
    return shown


def plan_lines(plan: dict[str, Any]) -> list[str]:
    most = max(plan["histogram"].values())
    replay = f", {plan['replay_tokens']:,} of them replay" if plan["replay_tokens"] else ""
    return [
        f"{counted(plan['documents'], 'document')} of {plan['corpus_tokens']:,} tokens; {plan['held_out_tokens']:,} are"
        f" held out. Left out: {plan['empty']:,} empty, {plan['not_text']:,} not text.",
        f"Rows hold at most {plan['length']:,} tokens, which splits {counted(plan['split_documents'], 'document')}.",
        f"{counted(plan['steps'], 'step')} of {plan['tokens_per_step']:,} tokens: {plan['tokens']:,} in all{replay}.",
        "",
        "One document as the model reads it, with the trained part in ⟦ ⟧",
        *(f"  {line}" for line in plan["example"].splitlines()),
        "",
        "Documents, by their tokens",
        *(
            f"  up to {int(edge):>9,} {count:>11,} {'#' * -(-BAR * count // most)}"
            for edge, count in plan["histogram"].items()
        ),
        "",
        "Share of the work that is padding",
        *(f"  {name:<44} {share:6.1%}" for name, share in plan["padding"].items()),
        "",
        f"{'Token weights':<46} {'heaviest/lightest':>17} {'Gini':>6} {'effective tokens':>17}",
        *(
            f"  {name:<44} {figures['ratio']:>16,.1f}x {figures['gini']:>6.2f} {figures['effective']:>17.0%}"
            for name, figures in plan["weights"].items()
        ),
    ]


def _padding(data_schedule: DataSchedule, length: int, micro_batch: int) -> dict[str, float]:
    tokens, work = 0, np.zeros(4)
    for step in np.unique(np.linspace(0, len(data_schedule) - 1, SAMPLED_STEPS).astype(int)):
        lengths = data_schedule.lengths(step)
        rows, _ = packed_rows(lengths, length)
        usual = np.split(lengths, range(USUAL_BATCH, len(lengths), USUAL_BATCH))
        tokens += lengths.sum()
        work += [
            len(rows) * max(lengths[row].sum() for row in rows),
            sum(len(group) * lengths[group].max() for group in length_batches(lengths, micro_batch)),
            lengths.sum(),
            sum(len(group) * group.max() for group in usual),
        ]
    names = "--packing best-fit", "--packing none", "--packing concatenate", f"unsorted batches of {USUAL_BATCH}"
    return dict(zip(names, (1 - tokens / work).tolist(), strict=True))


def _weights(data_schedule: DataSchedule) -> dict[str, np.ndarray]:
    targets = data_schedule.spans.targets
    batch = np.arange(len(targets)) // USUAL_BATCH
    return {
        "--averaging token": np.concatenate(
            [data_schedule.weights(step, "token") for step in range(len(data_schedule))]
        ),
        "--averaging document": np.concatenate(
            [data_schedule.weights(step, "document") for step in range(len(data_schedule))]
        ),
        f"the mean over each batch of {USUAL_BATCH} documents": 1 / np.bincount(batch, targets)[batch],
    }


def _inequality(weights: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """`counts` tokens have each weight. The effective share is Kish's: equal weights on that many are as noisy."""
    order = np.argsort(weights)
    weights, shares = weights[order], counts[order] / counts.sum()
    mass = weights * shares / (weights @ shares)
    return {
        "ratio": float(weights[-1] / weights[0]),
        "gini": max(0.0, float(1 - shares @ (2 * mass.cumsum() - mass))),
        "effective": float((weights @ shares) ** 2 / (weights**2 @ shares)),
    }
