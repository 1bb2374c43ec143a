"""`export`: a folder with only what predicting needs, at one budget if that is asked for."""

import shutil
from dataclasses import replace
from pathlib import Path

from stillroom.core.errors import StillroomError, writing
from stillroom.core.files import atomic_folder
from stillroom.inference.folder import GRAPH_FILES, TOKENIZER, Manifest
from stillroom.inference.policy import GRAPH


def export_folder(folder: Path, out: Path, budget: str | None) -> int:
    """Write the folder in the present format, and give its size in bytes."""
    manifest = Manifest.load(folder)
    name = manifest.policy_name(budget)
    with writing(out):
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise StillroomError(f"{out} already exists, and is no empty folder. Give --out a new one.")

    files = {file.name: file.name for file in [*folder.glob(GRAPH_FILES), folder / TOKENIZER]}
    if budget is not None:
        manifest, files = _at_one_budget(manifest, name, files)

    with atomic_folder(out.resolve()) as draft:
        for old, new in files.items():
            shutil.copyfile(folder / old, draft / new)
        manifest.save(draft)
    return sum(file.stat().st_size for file in out.resolve().iterdir())


def _at_one_budget(manifest: Manifest, name: str, files: dict[str, str]) -> tuple[Manifest, dict[str, str]]:
    """Give the smaller manifest, and the new name of each file that it needs."""
    *earlier, last = manifest.stages_of(manifest.policies[name])
    if earlier and not manifest.is_elastic and last != manifest.stages[-1]:
        earlier, last = [*earlier, last], manifest.stages[-1]  # An encoder's segments read their weights from it.

    # The last stage is the whole of the exported model, so it takes that model's file name.
    kept = (TOKENIZER, *(stage.graph for stage in earlier), *([] if last.static else [f"{GRAPH}.data"]))
    files = {file: file for file in kept if file in files} | {last.graph: GRAPH}
    stages = (*earlier, replace(last, graph=GRAPH, budget=last.budget if manifest.is_elastic else None))

    # A cascade keeps that stage's own policy too, since the rule at the top of the manifest must be that one.
    policies = {key: each for key, each in manifest.policies.items() if key in (name, last.name)}
    return replace(manifest, stages=stages, policies=policies, default_policy=name), files
