from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from stillroom.cli.shared import Config, Json, Table, interruptible, print_json, printing
from stillroom.generation.settings import DiffusionSettings


def train_diffusion(
    corpus: Table,
    /,
    *,
    out: Annotated[Path, Parameter(help="The folder for the model.")],
    settings: Annotated[DiffusionSettings | None, Parameter(name="*")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Train a diffusion model on a table of texts, for generate to guide.

    Example: stillroom train-diffusion questions.csv --base distilbert/distilroberta-base --out writer
    """
    with interruptible("The training so far is kept: run the same command to go on."):
        from stillroom.generation import diffusion
        from stillroom.modeling.memory import reuse_freed_memory

        reuse_freed_memory()
        results = diffusion.train_diffusion(corpus, out.expanduser(), settings or DiffusionSettings())

    with printing():
        if json:
            print_json(results)
        else:
            print(f"Held-out loss: {results['loss']:.3f} nats a token, from {results['untrained_loss']:.3f}.")
            print(f"Generate: stillroom generate {out} --regex '.* the .*'")
