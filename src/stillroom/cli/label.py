from typing import Annotated

from cyclopts import Parameter

from stillroom.cli.shared import Config, RunPath, interruptible
from stillroom.labelling.settings import LabelSettings


def label(
    run: RunPath, /, *, settings: Annotated[LabelSettings | None, Parameter(name="*")] = None, config: Config = None
) -> None:
    """Label rows on a local page until the model has a certificate, or to improve it.

    Example: stillroom label sentiment
    """
    with interruptible("Every answer is kept."):
        from stillroom.serving.labelling.process import serve_page

        serve_page(run, settings or LabelSettings())
