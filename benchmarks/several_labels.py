"""Several labels a row, beside SetFit and model2vec, on a test split.

    python benchmarks/several_labels.py DATA RUNS goemotions|nlupp_banking [stillroom] [descriptions] [setfit]
    [model2vec]

Each peer is scored as it comes, and with a threshold for each label that is set on a tenth of the training rows.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.preprocessing import MultiLabelBinarizer

import stillroom as sr
from stillroom.students.settings import ENCODER

SETFIT_STEPS = 200
SETFIT_PAIRED_ROWS = 2000  # It lists every pair of its rows before it samples any. Its head is fitted to all the rows.


def read(folder, split):
    table = pl.read_csv(next(folder.glob(f"{split}.csv*")), infer_schema=False)
    return table.with_columns(pl.col("labels").str.split(";").fill_null([]))


def setfit_peer(texts, true, runs):
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(ENCODER, device="cpu", multi_target_strategy="one-vs-rest")
    trainer = Trainer(model, TrainingArguments(str(runs / "setfit-work"), max_steps=SETFIT_STEPS, save_strategy="no"))
    trainer.train_embeddings(texts[:SETFIT_PAIRED_ROWS], true[:SETFIT_PAIRED_ROWS].tolist())
    trainer.train_classifier(texts, true)
    return lambda new: model.predict_proba(new, as_numpy=True)


def model2vec_peer(texts, true, runs):
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    model = StaticModelForClassification.from_static_model(model=distill(ENCODER, device="cpu"))
    model.fit(texts, [np.flatnonzero(row).tolist() for row in true], device="cpu")
    return lambda new: model.predict_proba(new) @ np.eye(true.shape[1])[list(model.classes)]


def best_threshold(true, probabilities):
    precision, recall, thresholds = precision_recall_curve(true, probabilities)
    return thresholds[(precision * recall / (precision + recall + 1e-9))[:-1].argmax()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("name")
    parser.add_argument("systems", nargs="*", default=["stillroom", "setfit", "model2vec"])
    arguments = parser.parse_args()
    folder = arguments.data / arguments.name
    train, test = read(folder, "train").sample(fraction=1, shuffle=True, seed=0), read(folder, "test")
    binarizer = MultiLabelBinarizer().fit(train["labels"].to_list())
    true, test_true = (binarizer.transform(table["labels"].to_list()) for table in (train, test))

    def show(system, given, start):
        micro, macro = (f1_score(test_true, given, average=average, zero_division=0) for average in ("micro", "macro"))
        print(f"{system}: micro F1 {micro:.3f}, macro F1 {macro:.3f}, {(time.time() - start) / 60:.1f} min", flush=True)

    for system in arguments.systems:
        start = time.time()
        run = arguments.runs / f"{arguments.name} {system}"
        if system in ("setfit", "model2vec"):
            tuning = len(train) // 10
            texts = train["text"].to_list()
            predict = {"setfit": setfit_peer, "model2vec": model2vec_peer}[system](texts[tuning:], true[tuning:], run)
            held_out, probabilities = predict(texts[:tuning]), predict(test["text"].to_list())
            common = best_threshold(true[:tuning].ravel(), held_out.ravel())
            own = [
                best_threshold(*pair) if pair[0].any() else common
                for pair in zip(true[:tuning].T, held_out.T, strict=True)
            ]
            for how, thresholds in {
                "at 0.5": 0.5,
                "with one threshold": common,
                "with a threshold a label": own,
            }.items():
                show(f"{system} {how}", probabilities >= thresholds, start)
            continue

        if system == "descriptions":
            labels = {label: {"description": text} for label, text in pl.read_csv(folder / "labels.csv").rows()}
            sr.distill(train.select("text"), run, multi_label=True, labels=labels)
        else:
            sr.distill(train, run, multi_label=True)
        for budget in (None, "auto", "full"):
            said = sr.Classifier.from_pretrained(run, budget=budget).predict(test["text"])
            show(f"{system}, budget {budget or 'unset'}", binarizer.transform(said["prediction"].to_list()), start)


if __name__ == "__main__":
    main()
