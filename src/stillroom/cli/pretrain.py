from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from stillroom.cli.shared import Config, Json, interruptible, print_json, printing
from stillroom.core.errors import StillroomError
from stillroom.pretraining.settings import PretrainSettings


def pretrain(
    model: Annotated[str, Parameter(help="A causal language model: a Hugging Face id or a folder.")],
    corpus: Annotated[str, Parameter(allow_leading_hyphen=True, help="A table, or a folder of text files or tables.")],
    /,
    *,
    out: Annotated[Path | None, Parameter(help="The folder for the model and the report.")] = None,
    settings: Annotated[PretrainSettings | None, Parameter(name="*")] = None,
    plan: Annotated[
        bool, Parameter(help="Show the lengths, the padding, the steps and the weights, and stop.")
    ] = False,
    config: Config = None,
    json: Json = False,
) -> None:
    """Adapt a language model to your documents, with a report on what it gained and lost.

    Example: stillroom pretrain HuggingFaceTB/SmolLM2-135M-Instruct tickets.csv --out adapted
    """
    if out is None and not plan:
        raise StillroomError("Name a folder for the model with --out, or pass --plan to train nothing.")
    with interruptible("The last checkpoint is kept: run the same command to go on."):
        from stillroom.modeling.memory import reuse_freed_memory
        from stillroom.pretraining import pipeline
        from stillroom.pretraining.plan import plan_lines

        reuse_freed_memory()
        settings = settings or PretrainSettings()
        if plan or out is None:
            results = pipeline.plan(model, corpus, settings)
            lines = plan_lines(results)
        elif results := pipeline.run(model, corpus, out.expanduser(), settings):
            lines = [*results["verdict"], "", f"Report: {out / 'report.html'}", f"Model: {out / 'model'}"]
        else:
            return  # Under torchrun, the first process speaks for all.

    with printing():
        if json:
            print_json(results)
        else:
            print(*lines, sep="\n")
