"""How a row's logits become its probabilities: one softmax over the labels, or a sigmoid for each."""

from typing import Protocol

import numpy as np


class Link(Protocol):
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    def log_likelihood(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Give a number for each row. `targets` are probabilities of the same shape as `logits`."""


class Softmax:
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        weights = np.exp(logits - logits.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def log_likelihood(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        shifted = logits - logits.max(-1, keepdims=True)
        return (targets * (shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))).sum(-1)


class Sigmoid:
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        odds = np.exp(-np.abs(logits))
        return np.where(logits < 0, odds, 1) / (1 + odds)

    def log_likelihood(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (targets * logits - logits.clip(min=0) - np.log1p(np.exp(-np.abs(logits)))).sum(-1)


SOFTMAX = Softmax()
SIGMOID = Sigmoid()
