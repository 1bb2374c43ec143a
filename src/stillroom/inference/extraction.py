"""`export`: a folder with only what predicting needs, at one budget if the model is elastic."""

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
        # The policy's last stage is the whole of the exported model, so it takes that model's file name.
        policy = manifest.policies[name]
        *earlier, last = manifest.stages_of(policy)
        kept = (TOKENIZER, f"{GRAPH}.data", *(stage.graph for stage in earlier))
        files = {file: file for file in kept if file in files} | {last.graph: GRAPH}
        stages = (*earlier, replace(last, graph=GRAPH))

        # A cascade keeps its last stage's own policy too, since the rule at the top of the manifest must be that one.
        policies = {key: each for key, each in manifest.policies.items() if key in (name, last.name)}
        manifest = replace(manifest, stages=stages, policies=policies, default_policy=name)

    with atomic_folder(out.resolve()) as draft:
        for old, new in files.items():
            shutil.copyfile(folder / old, draft / new)
        manifest.save(draft)
    return sum(file.stat().st_size for file in out.resolve().iterdir())
