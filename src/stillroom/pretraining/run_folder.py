"""A pretraining run's folder. Until the run ends, its checkpoints folder holds the tokens and the training state."""

import json
from pathlib import Path
from typing import Any

import transformers

from stillroom.core.errors import StillroomError, writing
from stillroom.core.files import atomic_file, atomic_folder
from stillroom.core.run_folder import RunFolder
from stillroom.modeling.pretrained import Pretrained

STATE = "training.pt"
RECIPE = "recipe.json"
# A run that the first release stopped has no record of these, and had their defaults.
LATER_SETTINGS = {"--train-on": "all", "--special-tokens": False, "--dtype": "auto"}


class PretrainingFolder(RunFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.checkpoint = self.work / STATE

    @property
    def holds_stopped_run(self) -> bool:
        with writing(self.path):
            return (self.work / RECIPE).exists()

    def hold_to(self, recipe: dict[str, Any]) -> None:
        """Record what the weights depend on or, if training has begun, see that none of it has changed."""
        if not self.checkpoint.exists():
            with atomic_file(self.work / RECIPE) as draft:
                draft.write_text(json.dumps(recipe))
            return
        recorded = LATER_SETTINGS | json.loads((self.work / RECIPE).read_bytes())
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
        self.require_space(needed, "Training adapters, with --lora 16, needs less.")

    def save_model(self, model: Any, source: Pretrained) -> None:
        # Saving refuses harmless oddities, such as a temperature without sampling, that many published models have.
        generation, model.generation_config = model.generation_config, transformers.GenerationConfig()
        with atomic_folder(self.model) as folder:
            model.save_pretrained(folder)
            generation.to_json_file(folder / "generation_config.json")
            source.opener()().tokenizer.save_pretrained(folder)
