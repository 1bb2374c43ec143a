"""A pretraining run's folder. Until the run ends, its checkpoints folder holds the tokens and the training state."""

import json
import shutil
from pathlib import Path
from typing import Any

import transformers

from stillroom.core.errors import StillroomError, writing
from stillroom.core.files import atomic_file, atomic_folder
from stillroom.core.tables.names import listed
from stillroom.modeling.pretrained import Pretrained
from stillroom.modeling.training import CHECKPOINTS
from stillroom.reports.results import METRICS, MODEL, REPORT, write_report

STATE, RECIPE = "training.pt", "recipe.json"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.work, self.model = path, path / CHECKPOINTS, path / MODEL
        self.checkpoint = self.work / STATE

    def claim(self) -> None:
        with writing(self.path):
            if self.path.exists() and not self.path.is_dir():
                raise StillroomError(f"{self.path} is a file. Give --out a folder.")
            taken = [name for name in (MODEL, REPORT, METRICS) if (self.path / name).exists()]
            if taken and not (self.work / RECIPE).exists():
                raise StillroomError(
                    f"{self.path} already holds {listed(taken)}, which a run would replace. Give --out another folder."
                )
            self.work.mkdir(parents=True, exist_ok=True)

    def hold_to(self, recipe: dict[str, Any]) -> None:
        """Record what the weights depend on or, if training has begun, see that none of it has changed."""
        if not self.checkpoint.exists():
            with atomic_file(self.work / RECIPE) as draft:
                draft.write_text(json.dumps(recipe))
            return
        recorded = json.loads((self.work / RECIPE).read_bytes())
        if changed := [name for name in recipe | recorded if recipe.get(name) != recorded.get(name)]:
            told = (f"{name} (it was {recorded.get(name) or 'unset'})" if name[0] == "-" else name for name in changed)
            raise StillroomError(
                f"The stopped run in {self.path} cannot go on, because of a change in {', '.join(told)}. Put that back,"
                f" or start afresh: give --out another folder, or delete {self.work}."
            )

    def check_room(self, model: Any) -> None:
        """A checkpoint is three times the trained weights. It stands beside the next one, and then beside the model."""
        trained = sum(weight.nbytes for weight in model.parameters() if weight.requires_grad)
        needed = max(6 * trained, 3 * trained + sum(weight.nbytes for weight in model.parameters()))
        needed -= self.checkpoint.stat().st_size if self.checkpoint.exists() else 0
        if (free := shutil.disk_usage(self.work).free) < needed:
            raise StillroomError(
                f"The disk of {self.path} has {free / 1e6:,.0f} MB free, and the run needs {needed / 1e6:,.0f} MB."
                " Free some space, give --out a folder elsewhere, or train adapters with --lora 16."
            )

    def save_model(self, model: Any, source: Pretrained) -> None:
        # Saving refuses harmless oddities, such as a temperature without sampling, that many published models have.
        generation, model.generation_config = model.generation_config, transformers.GenerationConfig()
        with atomic_folder(self.model) as folder:
            model.save_pretrained(folder)
            generation.to_json_file(folder / "generation_config.json")
            Pretrained.open(source.name, source.trust_remote_code).tokenizer.save_pretrained(folder)

    def finish(self, metrics: dict[str, Any], page: str) -> None:
        write_report(self.path, page, metrics)
        shutil.rmtree(self.work, ignore_errors=True)
