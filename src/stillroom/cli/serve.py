from typing import Annotated

from cyclopts import Parameter

from stillroom.cli.shared import Config, Model, interruptible
from stillroom.inference.settings import ServeSettings


def serve(
    model: Model, /, *, settings: Annotated[ServeSettings | None, Parameter(name="*")] = None, config: Config = None
) -> None:
    """Answer POST /v1/classify over HTTP, with a page to try it at /.

    Example: stillroom serve sentiment --port 8000
    """
    with interruptible("Nothing was served."):
        from stillroom.inference.folder import locate
        from stillroom.serving import process

        process.serve(locate(model), settings or ServeSettings())
