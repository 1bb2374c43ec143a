"""The cheap stages of one fine-tuned encoder, trained as an arm says, and scored on the test rows."""

import numpy as np
import polars as pl
import torch

from stillroom.data.targets import Examples, Targets
from stillroom.data.task import OneLabel
from stillroom.distillation.choice import Parts
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.modeling.batches import sorted_batches
from stillroom.students.exits.fitting import StageTargets, fit_exit, fit_static
from studies.budgets.exits.design import BLOCKS
from studies.runner import Bench, Cell, Result


def run(bench: Bench, cell: Cell) -> Result:
    scale = bench.scale
    read = bench.shared(cell.task, lambda: _read(bench, cell.task))
    tokens = [row.tolist() for row in np.split(read["ids"], read["lengths"].cumsum()[:-1])]
    test = slice(len(tokens) - len(read["test truth"]), None)
    rows = slice(test.start if cell.arm == "unlabelled" else scale.labelled)

    logits = read["logits"][rows]
    mean = OneLabel.probabilities(logits)
    mean[: scale.labelled] = np.eye(logits.shape[1])[read["truth"]]
    taught = StageTargets(mean, None if cell.arm == "labels" else logits, cell.seed, scale.steps)

    static = fit_static(torch.from_numpy(read["word table"]), tokens[rows], taught)
    said = {"0": static(static.fixed_features(tokens[test]), [static.slots(row) for row in tokens[test]]).numpy()}
    for place, block in enumerate(BLOCKS):
        views = np.ascontiguousarray(read["views"][:, place])
        said[str(block)] = fit_exit(views[rows], taught)(torch.from_numpy(views[test])).numpy()
    said["full"] = read["logits"][test]

    right = {name: OneLabel.decide(each) == read["test truth"] for name, each in said.items()}
    return right | {"trivial": read["test truth"] == np.bincount(read["truth"]).argmax()}


def _read(bench: Bench, task: str) -> Result:
    """Fine-tune the whole model on the labelled rows, and let it read those, the unlabelled ones and the test rows."""
    scale = bench.scale
    settings = DistillSettings(student=scale.student, training={"epochs": scale.epochs}, device=bench.device)
    rows = read_rows(bench.data / task / "train.csv", settings)
    test = pl.read_csv(bench.data / task / "test.csv", infer_schema=False).sample(fraction=1, shuffle=True, seed=0)
    test = test.head(scale.test)

    def examples(part: slice) -> Examples:
        return Examples(rows.texts[part], Targets.of_labels(np.eye(len(rows.labels))[rows.truth[part]]))

    labelled = slice(scale.tuning, scale.tuning + scale.labelled)
    learner = Parts(OneLabel(rows.labels), rows, settings, bench.folder / "scratch").pretrained_learner
    learner.prepare(examples(labelled), examples(slice(scale.tuning)))
    learner.fit(examples(labelled), examples(slice(scale.tuning)), bench.folder / "scratch" / task)

    tokens = learner.tokens([*rows.texts[labelled.start : labelled.stop + scale.unlabelled], *test["text"]])
    logits = np.zeros((len(tokens), len(rows.labels)), np.float32)
    views = np.zeros((len(tokens), len(BLOCKS), learner.student.backbone.config.hidden_size), np.float32)
    with torch.no_grad():
        for which, inputs in sorted_batches(tokens, learner.student.pad_id, learner.hardware, None):
            outputs, _, means = learner.student.with_exits(*inputs, BLOCKS)
            logits[which] = outputs.logits.cpu()
            views[which] = torch.stack(means, 1).cpu()
    return {
        "ids": np.concatenate(tokens),
        "lengths": np.array([len(row) for row in tokens]),
        "logits": logits,
        "views": views,
        "word table": learner.student.backbone.get_input_embeddings().weight.detach().cpu().numpy(),
        "truth": rows.truth[labelled],
        "test truth": np.array(rows.labels.encode(test["label"].to_list(), task)),
    }
