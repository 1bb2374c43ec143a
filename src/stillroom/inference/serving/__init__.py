"""The server lives in `stillroom.serving`. This is the path by which the released `tests/promises` import it."""
