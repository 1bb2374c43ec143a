"""`distill` as a scikit-learn estimator."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields, make_dataclass
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from stillroom.core.errors import StillroomError
from stillroom.core.label_sets import SEPARATORS, list_items, split
from stillroom.core.labels import declared_labels, label_key
from stillroom.core.progress import counted, warn
from stillroom.core.tables.cells import joined
from stillroom.core.tables.frames import as_polars, is_frame, is_missing, text_table
from stillroom.core.tables.options import TableOptions
from stillroom.data.task import OneLabel
from stillroom.distillation.pipeline import distill
from stillroom.distillation.settings import DistillSettings
from stillroom.inference.classifier import Classifier
from stillroom.inference.folder import locate, model_files, unpacked

LABELS = "y"
LOADED = "_loaded"  # This attribute holds the opened model, for each budget that has been used.

# scikit-learn reads the parameters from the signature of `__init__`. The dotted ones take a dict, and default to None.
_INAPPLICABLE = {entry.name for entry in fields(TableOptions)} - {"text_column"} | {"votes", "blank_labels"}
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
    With `multi_label`, `y` is a matrix of 0 and 1, or has a list of labels for each row, or None where they are
    unknown. `predict` then gives a matrix of 0 and 1 with the columns of `classes_`, as scikit-learn's metrics expect.
    """

    out: str | Path | None = None
    budget: int | str | None = None

    def fit(self, X: Any, y: Any = None) -> "DistilledClassifier":
        table = _table(X)
        settings = {name: value for name, value in self.get_params().items() if value is not None}
        if self.multi_label:
            lists, columns = _label_lists(y, len(table), self.labels)
            labels = [*columns, *(one for each in lists for one in each or ())]
            cells = [None if each is None else json.dumps(list(map(str, each))) for each in lists]
            settings |= {"blank_labels": "unknown"} | (
                {"labels": list(map(str, columns))} if columns and self.labels is None else {}
            )
        else:
            labels = self._labels(y, len(table))
            cells = [None if one is None else str(one) for one in labels]
        column = LABELS + "_" * max(map(len, table.columns), default=0) if LABELS in table else LABELS
        table = table.with_columns(pl.Series(column, cells, pl.String))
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
        # The columns of a matrix keep their order, so that predictions can be compared with it.
        self._order = np.arange(len(classes)) if self.multi_label and columns else classes.argsort()
        self.classes_ = classes[self._order]
        keys = [label_key(str(one)) for one in labels]
        counts = np.array([1 + keys.count(label_key(label)) for label in model_labels])
        self._prior = counts / (len(table) + 2 if self.multi_label else counts.sum())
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
        probabilities = self.classifier_.predict_proba(_texts(X))
        return np.where(np.isnan(probabilities), self._prior, probabilities)[:, self._order]

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if self.multi_label:
            said = self.classifier_.predict(_texts(X))["prediction"].to_list()
            given = [[label in (each or ()) for label in self.classifier_.labels] for each in said]
            return np.array(given, int).reshape(len(said), len(self.classes_))[:, self._order]
        probabilities = self.predict_proba(X)
        return self.classes_[OneLabel.decide(probabilities)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the rows that have a label. With `multi_label` it is their mean Jaccard index."""
        said = self.predict(X)
        labels: list[Any]
        if self.multi_label:
            labels = _label_lists(y, len(said), list(self.classes_))[0]
            said = [self.classes_[row > 0] for row in said]  # type: ignore[assignment]
        else:
            labels = _missing_as_none(y, len(said))
            labels = labels if any(map(_is_minus_one, self.classes_)) else _without_minus_one(labels)
        if not (known := [row for row, one in enumerate(labels) if one is not None]):
            raise StillroomError("No row has a label to score against. Give some, or use fewer folds.")
        right = [_overlap(said[row], labels[row]) for row in known]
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
        tags.classifier_tags.multi_label = bool(self.multi_label)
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


def _texts(X: Any) -> pl.DataFrame | pl.Series:
    table = _table(X)
    return table if is_frame(X) or table.width > 1 else table.to_series()


def _label_lists(y: Any, rows: int, named: Any) -> tuple[list[list[Any] | None], list[Any]]:
    """Give each row's labels and, if `y` is a matrix, the label of each of its columns."""
    columns = list(y.columns) if is_frame(y) else []
    y = y.toarray() if hasattr(y, "toarray") else y.to_numpy() if columns else y
    cells = [None] * rows if y is None else y.to_list() if hasattr(y, "to_list") else list(y)
    if len(cells) != rows:
        raise StillroomError(f"There are {rows:,} texts and {len(cells):,} rows of labels. Give None for unknown ones.")
    lists = [_as_list(cell) for cell in cells]

    known = [each for each in lists if each is not None]
    widths = set(map(len, known))
    if len(widths) != 1 or min(widths) < 2 or not all(one in (0, 1) for each in known for one in each):
        return lists, []
    declared = named if isinstance(named, list) else (labels := declared_labels(named)) and labels.values
    columns = columns or declared or list(range(min(widths)))
    if len(columns) != min(widths):
        raise StillroomError(f"y has {min(widths)} columns, and there are {len(columns)} labels. Give one for each.")
    return [each and list(compress(columns, each)) for each in lists], columns


def _as_list(cell: Any) -> list[Any] | None:
    if isinstance(cell, str):
        items = list_items(cell)
        return split(cell, SEPARATORS) if items is None else items
    return list(cell) if isinstance(cell, Iterable) else None if is_missing(cell) else [cell]


def _overlap(said: Any, true: Any) -> float:
    """Give the Jaccard index of two lists of labels. A single label is a list of one."""
    first, second = ({label_key(str(one)) for one in np.atleast_1d(each)} for each in (said, true))
    return len(first & second) / len(first | second) if first or second else 1.0


def _missing_as_none(y: Any, rows: int) -> list[Any]:
    if y is None:
        return [None] * rows
    given = np.asarray(y.to_pylist() if hasattr(y, "to_pylist") else y, dtype=object)
    if any(isinstance(cell, list | tuple | set | np.ndarray) and len(cell) != 1 for cell in np.atleast_1d(given)):
        raise StillroomError("y has several labels a row. Set multi_label=True.")
    cells = column_or_1d(given, warn=True)
    if len(cells) != rows:
        raise StillroomError(f"There are {rows:,} texts and {len(cells):,} labels. Give None for a text with no label.")
    return [None if is_missing(cell) else cell for cell in cells]


def _is_minus_one(label: Any) -> bool:
    return label_key(str(label)) == "-1"  # In an array of strings, it has become one.


def _without_minus_one(labels: list[Any]) -> list[Any]:
    return [None if _is_minus_one(label) else label for label in labels]
