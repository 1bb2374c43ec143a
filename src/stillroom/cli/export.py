from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from stillroom.cli.shared import Model, interruptible
from stillroom.core.progress import notice


def export(
    model: Model,
    /,
    *,
    out: Annotated[Path, Parameter(help="A new folder.")],
    budget: Annotated[str | None, Parameter(help="Keep only what this budget needs, and make it the default.")] = None,
) -> None:
    """Copy what a classifier needs to predict, and no more.

    Example: stillroom export promoters --budget 4 --out promoters-small
    """
    with interruptible("No file was written or changed."):
        from stillroom.inference.extraction import export_folder
        from stillroom.inference.folder import locate

        size = export_folder(locate(model), out.expanduser(), budget)
    notice(f"Wrote {out}, {size / 1e6:,.2f} MB.")
