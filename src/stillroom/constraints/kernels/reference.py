"""The plain back end: autograd through the programme on token edges, with no classes and no bundles.

It works in the input's precision, and a pair of states whose mass underflows passes no gradient back.
"""

import warnings

import numpy as np
import torch
from scipy.sparse import csr_array

from stillroom.constraints.alignment import Alignment
from stillroom.constraints.kernels.portable import maxima
from stillroom.constraints.programme import Programme

IMPOSSIBLE = -1e30  # Stands for log 0, whose gradient is not a number.


def token_edges(alignment: Alignment) -> tuple[np.ndarray, np.ndarray, csr_array]:
    """The pairs of states that some token joins, and a matrix `[pairs, tokens]` that says which tokens do."""
    states, width = len(alignment.accepting), len(alignment.token_class)
    pairs, pair = np.unique(alignment.sources.astype(np.int64) * states + alignment.targets, return_inverse=True)
    by_class = csr_array((np.ones(len(pair), np.int8), (pair, alignment.edge_class)), (len(pairs), alignment.classes))
    members = csr_array(
        (np.ones(width, np.int8), (alignment.token_class, np.arange(width))), (alignment.classes, width)
    )
    return *np.divmod(pairs, states), (by_class @ members).sorted_indices()


def sparse(matrix: csr_array, like: torch.Tensor) -> torch.Tensor:
    starts, columns, ones = map(torch.as_tensor, (matrix.indptr, matrix.indices, matrix.data))
    with warnings.catch_warnings(action="ignore"):  # torch calls this layout a beta.
        return torch.sparse_csr_tensor(starts, columns, ones, matrix.shape).to(like)


def log_prob(programme: Programme, probs: torch.Tensor) -> torch.Tensor:
    if (key := ("autograd", probs.device, probs.dtype)) not in programme.prepared:
        *pairs, tokens = token_edges(programme.alignment)
        programme.prepared[key] = *(torch.as_tensor(part, device=probs.device) for part in pairs), sparse(tokens, probs)
    sources, targets, tokens = programme.prepared[key]
    transitions = (tokens @ probs.flatten(0, 1).T).T.unflatten(0, probs.shape[:2])
    return forward(programme.alignment, sources, targets, transitions)


def forward(
    alignment: Alignment, sources: torch.Tensor, targets: torch.Tensor, transitions: torch.Tensor
) -> torch.Tensor:
    """`log(e_startᵀ M_1 … M_L 1_accept)`, from the entries `[batch, length, pairs]` of the matrices."""
    states = len(alignment.accepting)
    alpha = transitions.new_full((len(transitions), states), IMPOSSIBLE)
    alpha[:, alignment.start] = 0
    for weight in _log(transitions).unbind(1):
        terms = alpha[:, sources] + weight
        top = maxima(terms.detach(), targets, states).clamp(min=IMPOSSIBLE)
        alpha = top + _log(torch.zeros_like(top).index_add(1, targets, (terms - top[:, targets]).exp()))
    total = alpha[:, torch.as_tensor(alignment.accepting)].logsumexp(1)
    return total.where(total > IMPOSSIBLE / 2, -torch.inf)


def _log(mass: torch.Tensor) -> torch.Tensor:
    some = mass >= torch.finfo(mass.dtype).tiny  # Below that, the gradient 1 / mass would overflow.
    return mass.where(some, 1).log().where(some, IMPOSSIBLE)
