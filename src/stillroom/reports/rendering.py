"""Filling in a template. HTML escapes every value."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape


def render(template: str, **context: Any) -> str:
    environment = Environment(
        loader=PackageLoader("stillroom.reports"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["shown"] = lambda value, form: "–" if value is None else format(value, form)
    return environment.get_template(template).render(**context)
