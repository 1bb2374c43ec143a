import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(scope="session")
def data():
    """The public sets that docs/measurements.md names, from the folder in STILLROOM_DATA."""
    folder = Path(os.environ.get("STILLROOM_DATA", Path(__file__).parents[3] / "shared" / "data"))
    if not (folder / "regexlib").is_dir():
        pytest.skip("STILLROOM_DATA does not hold the public sets")
    return folder


@pytest.fixture(params=["numba", "torch", "triton", "autograd"])
def backend(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    return request.param


@pytest.fixture
def device():
    return "cuda" if torch.cuda.is_available() else "cpu"
