from typing import Annotated

from cyclopts import Parameter

from stillroom.cli.shared import Config, Json, RunPath, interruptible, print_json, printing
from stillroom.labelling.settings import CertifySettings

Labels = Annotated[
    str | None,
    Parameter(
        allow_leading_hyphen=True,
        help="A filled-in sheet, or any random sample of labelled rows. If unset, the labels entered on the page.",
    ),
]


def certify(
    run: RunPath,
    table: Labels = None,
    /,
    *,
    settings: Annotated[CertifySettings | None, Parameter(name="*")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Test a model on fresh labels, and renew its threshold and its certificate. The weights stay as they are.

    Example: stillroom certify sentiment sentiment/to_label.xlsx --max-error 0.05 --min-recall negative=0.95
    """
    settings = settings or CertifySettings()
    with interruptible("The labels are kept: run the same command again."):
        from stillroom.labelling.certification import certify_run

        result = certify_run(run, settings, table)

    with printing():
        if json:
            print_json(result)
        else:
            print(*result["verdict"], *result["summary"]["errors"], "", *result["advice"], sep="\n")
