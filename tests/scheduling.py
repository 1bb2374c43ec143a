"""A pytest plugin, named in pyproject.toml, that keeps the workers from repeating or wasting work."""

import gc

import pytest

# Numba takes over a minute to compile what these folders call. On two workers at once, each would compile it all.
COMPILING = {"constraints", "generation"}


def pytest_itemcollected(item):
    """Under `--dist loadgroup`, a file stays on one worker with its fixtures, and so do the compiling folders."""
    group = "numba" if item.path.parent.name in COMPILING else str(item.path)
    item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collection imports many objects that stay to the end, so the garbage collector is told to pass them over."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
