from typing import Annotated

from cyclopts import Parameter

from stillroom.cli.shared import Config, Json, interruptible, print_json, printing
from stillroom.pretraining.settings import ProbeSettings


def probe(
    model: Annotated[str, Parameter(help="A causal language model: a Hugging Face id, a folder or a pretrain run.")],
    /,
    *,
    settings: Annotated[ProbeSettings | None, Parameter(name="*")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Measure a language model on texts, multiple-choice questions and retrieval, alone or against another.

    Example: stillroom probe adapted --against HuggingFaceTB/SmolLM2-135M-Instruct --corpus wiki.txt --retrieval
    """
    settings = settings or ProbeSettings()
    with interruptible("No file was written or changed."):
        from stillroom.pretraining.probes.pipeline import run
        from stillroom.reports.probes import METRICS, shown

        results = run(model, settings)

    titles = {"value": "value", "interval": "95% interval"}
    if settings.against:
        titles = {"base": "base", "value": "model", "difference": "difference", "paired": "95% interval"}
    rows = [["task", "metric", "items", *titles.values(), ""]]
    for each in results:
        figures = (shown(each, name) for name in titles)
        rows.append([each["task"], METRICS[each["metric"]], f"{each['items']:,}", *figures, each.get("change", "")])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    with printing():
        if json:
            print_json(results)
            return
        for row in rows:
            sides = "<<" + ">" * (len(row) - 3) + "<"
            print("  ".join(f"{cell:{side}{n}}" for cell, side, n in zip(row, sides, widths, strict=True)).rstrip())
