"""The name of a report that the user asks for."""

from pathlib import Path

from stillroom.core.errors import StillroomError


def check_report_name(report: Path | None) -> None:
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise StillroomError(f"--report writes a web page, and got {report}. Give a name that ends in .html.")
