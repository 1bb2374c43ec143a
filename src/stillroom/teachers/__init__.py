"""The sources of `Opinions`, a module for each. `protocol.py` says what a teacher must do."""

from stillroom.llm import cache  # The released `tests/promises` import the answer cache from this package.

__all__ = ["cache"]
