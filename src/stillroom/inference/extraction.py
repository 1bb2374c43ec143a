"""`export`: a folder with only what predicting needs, at one budget if the model is elastic."""

import shutil
from dataclasses import replace
from pathlib import Path

from stillroom.core.errors import StillroomError, writing
from stillroom.core.files import atomic_folder
from stillroom.inference.folder import GRAPH, GRAPH_FILES, TOKENIZER, Manifest


def export_folder(folder: Path, out: Path, budget: str | None) -> int:
    """Gives the bytes written."""
    source = manifest = Manifest.load(folder).at(budget)
    with writing(out):
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise StillroomError(f"{out} already exists, and is no empty folder. Give --out a new one.")

    names = {file.name: file.name for file in [*folder.glob(GRAPH_FILES), folder / TOKENIZER]}
    if budget is not None:
        assert source.budget is not None
        manifest = replace(source, offers={source.budget: source.offers[source.budget]})
        shared = {name: name for name in (TOKENIZER, f"{GRAPH}.data") if name in names}
        names = shared | dict(zip(source.graphs, manifest.graphs, strict=True))

    with atomic_folder(out.resolve()) as draft:
        for old, new in names.items():
            shutil.copyfile(folder / old, draft / new)
        manifest.save(draft)
    return sum(file.stat().st_size for file in out.resolve().iterdir())
