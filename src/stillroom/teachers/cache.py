"""The answer cache lives in `stillroom.llm.cache`. This is the path by which the released `tests/promises` read it."""

from stillroom.llm.cache import recall

__all__ = ["recall"]
