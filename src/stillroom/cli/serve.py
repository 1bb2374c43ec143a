from typing import Annotated

from cyclopts import Parameter

from stillroom.cli.shared import Config, interruptible
from stillroom.inference.settings import ServeSettings

OptionalModel = Annotated[
    str | None,
    Parameter(help="A model folder, a run folder or a Hugging Face Hub id. If unset, every call goes to --fallback."),
]


def serve(
    model: OptionalModel = None,
    /,
    *,
    settings: Annotated[ServeSettings | None, Parameter(name="*")] = None,
    config: Config = None,
) -> None:
    """Answer POST /v1/classify over HTTP, with a page to try it at /. With --fallback, also stand in for an LLM.

    Example: stillroom serve sentiment --port 8000
    """
    with interruptible("Nothing was served."):
        from stillroom.inference.folder import locate
        from stillroom.serving import process

        process.serve(locate(model) if model else None, settings or ServeSettings())
