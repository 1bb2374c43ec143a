"""The classifiers that a user would pick instead, from the `benchmarks` extra.

Each is trained once, and kept in `runs`. Each function gives another, from a list of texts to their labels.
"""

import joblib
from datasets import Dataset
from model2vec import StaticModel
from model2vec.distill import distill
from model2vec.train import StaticModelForClassification
from sentence_transformers import SentenceTransformer
from setfit import SetFitModel, Trainer, TrainingArguments
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegressionCV, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stillroom.students.settings import ENCODER

SETFIT_STEPS = 200  # Of 16 pairs. Its default, every pair, would take weeks.


def kept(path, build):
    if not path.exists():
        joblib.dump(build(), path)
    return joblib.load(path)


def frozen_peer(texts, answers, runs):
    encoder = SentenceTransformer(ENCODER, device="cpu")
    head = make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=[0.003, 0.03, 0.3], cv=3, max_iter=1000))
    head = kept(runs / "frozen.joblib", lambda: head.fit(encoder.encode(texts), answers))
    return lambda new: head.predict(encoder.encode(new))


def setfit_peer(texts, answers, runs):
    if not (folder := runs / "setfit").exists():
        model = SetFitModel.from_pretrained(ENCODER, device="cpu")
        settings = TrainingArguments(str(runs / "setfit-work"), max_steps=SETFIT_STEPS, save_strategy="no")
        Trainer(model, settings, Dataset.from_dict({"text": texts, "label": answers})).train()
        model.save_pretrained(str(folder))
    return SetFitModel.from_pretrained(str(folder), device="cpu").predict


def model2vec_peer(texts, answers, runs):
    def build():
        if not (table := runs.parent / "model2vec table").exists():
            distill(ENCODER, device="cpu").save_pretrained(table)
        model = StaticModelForClassification.from_static_model(model=StaticModel.from_pretrained(table))
        return model.fit(texts, answers, device="cpu").to_pipeline()

    return kept(runs / "model2vec.joblib", build).predict


def ngram_peer(texts, answers, runs):
    """Logistic regression on hashed words and pairs of words."""
    words = HashingVectorizer(
        token_pattern=r"\w+|\S", ngram_range=(1, 2), n_features=2**17, alternate_sign=False, norm=None
    )
    regression = GridSearchCV(SGDClassifier("log_loss", random_state=0), {"alpha": [1e-6, 1e-5]}, cv=3)

    def build():
        model = make_pipeline(words, TfidfTransformer(sublinear_tf=True), regression).fit(texts, answers)
        best = regression.best_estimator_
        best.coef_ = best.coef_.T.copy().T  # scikit-learn would otherwise copy the matrix for every call.
        return model

    return kept(runs / "ngrams.joblib", build).predict
