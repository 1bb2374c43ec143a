"""The top eigenpairs of `Z[i,j] = 2 / ((i+j)³ − (i+j))`, each accurate however small its eigenvalue.

The 32nd eigenvalue is 1e-15 of the first or far less, so a float64 solver returns noise for the last filters. Pivoted
Cholesky in long decimals gives `Z ≈ G Gᵀ`, where `G` is a well-conditioned matrix with scaled columns. Rounding such a
matrix to float64 keeps its small singular values, and a Jacobi SVD finds them (Demmel et al. 1999).
"""

from decimal import Decimal, localcontext
from functools import lru_cache

import numpy as np
from scipy.linalg.lapack import dgejsv

CHANNELS = 32
DIGITS = 100  # The shortest filters, of 64 steps, have eigenvalues down to about 1e-34.
NEGLIGIBLE = Decimal("1e-10")  # Of the last wanted pivot.


@lru_cache(8)
def eigenpairs(length: int) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues `[32]`, largest first, and unit eigenvectors `[32, length]`, each with a positive peak."""
    values, vectors, _, scale, _, failed = dgejsv(_factor(length), joba=0, jobu=0, jobv=3)
    assert not failed
    filters = vectors.T[:CHANNELS]
    peaks = np.take_along_axis(filters, np.abs(filters).argmax(1)[:, None], axis=1)
    return (values[:CHANNELS] * scale[0] / scale[1]) ** 2, filters * np.sign(peaks)


def _factor(length: int) -> np.ndarray:
    with localcontext(prec=DIGITS):
        entries = np.array([Decimal(2) / (total**3 - total) for total in range(2, 2 * length + 1)])
        remainder, columns, pivots = entries[::2], list[np.ndarray](), list[Decimal]()
        while len(columns) < length:
            index = int(remainder.argmax())
            if len(pivots) > CHANNELS and remainder[index] < NEGLIGIBLE * pivots[CHANNELS - 1]:
                break
            pivots.append(remainder[index])
            column = entries[index : index + length]
            for earlier in columns:
                column = column - earlier * earlier[index]
            columns.append(column / pivots[-1].sqrt())
            remainder = remainder - columns[-1] * columns[-1]
    return np.array(columns, dtype=float).T
