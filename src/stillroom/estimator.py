"""`distill` as a scikit-learn estimator."""

from contextlib import suppress
from dataclasses import MISSING, dataclass, fields, make_dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from stillroom.core.errors import StillroomError
from stillroom.core.labels import declared_labels, label_key
from stillroom.core.progress import counted, warn
from stillroom.core.tables.cells import joined
from stillroom.core.tables.frames import as_polars, is_frame, is_missing, text_table
from stillroom.core.tables.options import TableOptions
from stillroom.data.task import Task
from stillroom.distillation.pipeline import distill
from stillroom.distillation.settings import DistillSettings
from stillroom.inference.classifier import Classifier
from stillroom.inference.folder import locate, model_files, unpacked

LABELS = "y"
LOADED = "_loaded"  # This attribute holds the opened model, for each budget that has been used.

# scikit-learn reads the parameters from the signature of `__init__`. The dotted ones take a dict, and default to None.
_INAPPLICABLE = {entry.name for entry in fields(TableOptions)} - {"text_column"} | {"votes"}
_Settings: Any = make_dataclass(
    "_Settings",
    [
        (entry.name, Any, None if entry.default is MISSING else entry.default)
        for entry in fields(DistillSettings)
        if entry.name not in _INAPPLICABLE
    ],
    kw_only=True,
    repr=False,
    eq=False,
)


@dataclass(kw_only=True, repr=False, eq=False)
class DistilledClassifier(ClassifierMixin, BaseEstimator, _Settings):
    """Takes the settings of `distill`. With `out`, each `fit` also leaves its run folder there.

    `budget` is that of `Classifier.from_pretrained`. It may be changed after fitting.

    `X` is a sequence of texts, or a table. In `y`, None, NaN, "" and -1 mean that a row has no label.
    """

    out: str | Path | None = None
    budget: int | str | None = None

    def fit(self, X: Any, y: Any = None) -> "DistilledClassifier":
        table = _table(X)
        settings = {name: value for name, value in self.get_params().items() if value is not None}
        labels = self._labels(y, len(table))
        column = LABELS + "_" * max(map(len, table.columns), default=0) if LABELS in table else LABELS
        table = table.with_columns(pl.Series(column, [None if one is None else str(one) for one in labels], pl.String))
        if table.width == 2:
            settings["text_column"] = self.text_column or table.columns[0]

        with TemporaryDirectory(prefix="stillroom-") as scratch:
            out = Path(settings.pop("out", scratch)).expanduser()
            settings.pop("budget", None)
            model_labels = distill(table, out, label_column=column, **settings).labels
            self._files = model_files(locate(out))
        self.__dict__.pop(LOADED, None)

        # The model spells its labels as text. A class is the value that `y` had for it, or else what `labels` had.
        given = [self.labels] if isinstance(self.labels, str | Path) else self.labels
        values = {label_key(str(one)): one for one in [*(() if given is None else given), *labels] if one is not None}
        classes = np.array([values.get(label_key(label), label) for label in model_labels])
        if known := [one for one in labels if one is not None]:
            with suppress(ValueError):  # A class that only `labels` names takes the type of the others, if it can.
                classes = classes.astype(np.array(known).dtype.type)
        self._order = classes.argsort()
        self.classes_ = classes[self._order]
        keys = [label_key(str(one)) for one in labels]
        counts = np.array([1 + keys.count(label_key(label)) for label in model_labels])
        self._prior = counts / counts.sum()
        return self

    @property
    def classifier_(self) -> Classifier:
        """The fitted model, whose `predict` also gives the uncertainty and whether to abstain."""
        check_is_fitted(self)
        loaded = self.__dict__.setdefault(LOADED, {})
        if self.budget not in loaded:
            with unpacked(self._files) as folder:
                loaded[self.budget] = Classifier(folder, budget=self.budget)
        return loaded[self.budget]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Columns as in `classes_`. An empty text gets the classes' shares in training."""
        check_is_fitted(self)
        table = _table(X)
        probabilities = self.classifier_.predict_proba(table if is_frame(X) or table.width > 1 else table.to_series())
        return np.where(np.isnan(probabilities), self._prior, probabilities)[:, self._order]

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[Task.decide(probabilities)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the rows that have a label."""
        said = self.predict(X)
        labels = _missing_as_none(y, len(_table(X)))
        if not any(map(_is_minus_one, self.classes_)):
            labels = _without_minus_one(labels)
        if not (known := [row for row, one in enumerate(labels) if one is not None]):
            raise StillroomError("No row has a label to score against. Give some, or use fewer folds.")
        right = [label_key(str(said[row])) == label_key(str(labels[row])) for row in known]
        return float(np.average(right, weights=None if sample_weight is None else np.asarray(sample_weight)[known]))

    def set_params(self, **params: Any) -> "DistilledClassifier":
        """A dotted setting is named as scikit-learn nests them: `lora__rank=8`."""
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        for name, value in params.items():
            group, nested, inner = name.partition("__")
            if nested:
                super().set_params(**{group: {**(getattr(self, group, None) or {}), inner: value}})
        return self

    def _labels(self, y: Any, rows: int) -> list[Any]:
        """-1 is a class only if `labels` names it, or if there would otherwise be just one."""
        labels = _missing_as_none(y, rows)
        declared = declared_labels(self.labels)
        if "-1" in declared.positions() if declared else len(set(labels) - {None}) < 3:
            return labels
        if declared is None and (count := sum(map(_is_minus_one, labels))):
            warn(f"Taking the -1 of {counted(count, 'row')} for no label. If it is a class, list all in labels=[...].")
        return _without_minus_one(labels)

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.target_tags.required = False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model folder's files, which every later release opens, and no object of this package."""
        return {name: value for name, value in super().__getstate__().items() if name != LOADED}


DistilledClassifier.__module__ = "stillroom"  # Where a pickle will look for it, wherever this file moves.


def _table(X: Any) -> pl.DataFrame:
    """A pipeline's earlier step may hand over an array with a column for each part of the text."""
    if is_frame(X):
        return as_polars(X)
    if not isinstance(X, np.ndarray) or X.ndim != 2:
        return text_table(X)
    return pl.DataFrame({"text": text_table([joined(text_table(row)["text"]) for row in X])["text"]})


def _missing_as_none(y: Any, rows: int) -> list[Any]:
    if y is None:
        return [None] * rows
    cells = column_or_1d(np.asarray(y.to_pylist() if hasattr(y, "to_pylist") else y, dtype=object), warn=True)
    if len(cells) != rows:
        raise StillroomError(f"There are {rows:,} texts and {len(cells):,} labels. Give None for a text with no label.")
    return [None if is_missing(cell) else cell for cell in cells]


def _is_minus_one(label: Any) -> bool:
    return label_key(str(label)) == "-1"  # In an array of strings, it has become one.


def _without_minus_one(labels: list[Any]) -> list[Any]:
    return [None if _is_minus_one(label) else label for label in labels]
