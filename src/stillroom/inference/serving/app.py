"""The server's routes, under the name by which the released `tests/promises` import them."""

from stillroom.serving.app import application

__all__ = ["application"]
