"""The rows whose true labels would teach a model most: rows that are typical of many which it is unsure of.

Each pick stands for its nearest neighbours, by as much as it resembles them and as the model doubts them. The greedy
order is used (facility location), so every beginning of the picks is a good choice too.
"""

import heapq

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from stillroom.data.task import Task

NEIGHBOURS = 20


def pick_rows(task: Task, embeddings: np.ndarray, probabilities: np.ndarray, count: int) -> np.ndarray:
    """Give the indices of `count` rows, best first. `embeddings` may be a sparse matrix."""
    rows = len(probabilities)
    if not sparse.issparse(embeddings):
        embeddings = embeddings - embeddings.mean(0)
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, rows), metric="cosine").fit(embeddings)
    distances, neighbours = search.kneighbors(embeddings)
    similarity = (1 - distances).clip(min=0)
    doubt = 1 - task.confidence(probabilities)
    doubt = doubt + doubt.mean()  # A model is sure of some of its mistakes, so every row has some weight.
    covered = np.zeros(rows)

    def gain(row: int) -> float:
        return float(doubt[neighbours[row]] @ (similarity[row] - covered[neighbours[row]]).clip(min=0))

    # A gain only ever falls, so a row whose renewed gain still leads the queue is the best.
    queue = [(-gain(row), row) for row in range(rows)]
    heapq.heapify(queue)
    picked: list[int] = []
    while queue and len(picked) < count:
        row = heapq.heappop(queue)[1]
        renewed = (-gain(row), row)
        if queue and renewed > queue[0]:
            heapq.heappush(queue, renewed)
            continue
        picked.append(row)
        covered[neighbours[row]] = np.maximum(covered[neighbours[row]], similarity[row])
    return np.array(picked, int)
