"""Finished batches, kept beside the output so that a stopped run goes on where it was."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from stillroom.core.errors import writing
from stillroom.core.hashing import fingerprint
from stillroom.generation.sampler import Sample


class Journal:
    """A line for each batch, under a digest of all that decided it. With no path, nothing is kept."""

    def __init__(self, path: Path | None = None, recipe: object = None) -> None:
        self.path, self.recipe = path, fingerprint(recipe)
        self.batches: dict[str, list[Sample]] = {}
        for line in path.read_bytes().splitlines() if path and path.exists() else ():
            with suppress(ValueError):  # A kill may have cut a line short.
                key, samples = json.loads(line)
                self.batches[key] = [Sample(**sample) for sample in samples]

    def keep(self, key: str, samples: list[Sample]) -> None:
        if self.path:
            with writing(self.path), self.path.open("a", encoding="ascii") as file:
                file.write("\n" + json.dumps([key, [asdict(sample) for sample in samples]]))

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
