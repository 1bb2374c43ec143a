"""docs/commands.md is the commands' own help. `make reference` writes it again."""

import inspect
import re
import shlex
from pathlib import Path

import pytest

from stillroom.cli import app

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "commands.md"


def row(argument):
    default, choices = argument.field_info.default, argument.get_choices()
    if argument.required:
        default = "required"
    else:
        default = "" if default is None or default is False or default in ((), "") else f"`{default}`"
    meaning = " ".join(argument.parameter.help.split()).replace("<", "&lt;").replace("|", "\\|")
    meaning += f" One of: {', '.join(choices)}." if choices else ""
    return f"| `{argument.name}` | {default} | {meaning} |"


def reference():
    lines = ["# Commands", "", "`make reference` writes this page from the commands' help."]
    for name in (name for name in app if not name.startswith("-")):
        summary, _, example = inspect.getdoc(app[name].default_command).partition("\n\nExample: ")
        lines += ["", f"## `{name}`", "", summary, "", "```sh", example, "```", ""]
        arguments = app[name].assemble_argument_collection(
            default_parameter=app.default_parameter, parse_docstring=True
        )
        lines += ["| Argument | Default | Meaning |", "|---|---|---|"]
        lines += [row(argument) for argument in arguments if argument.show and not argument.children]
    return "\n".join(lines) + "\n"


def documented_commands():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        text = page.read_text(encoding="utf-8").replace("\\\n", " ")
        yield from re.findall(rf"^(?:\$ )?stillroom ((?:{'|'.join(app)}) .*)", text, re.MULTILINE)


def test_the_reference_is_the_present_help():
    assert PAGE.read_text(encoding="utf-8") == reference(), "Run: make reference"


@pytest.mark.parametrize("line", sorted(set(documented_commands())))
def test_every_command_in_the_docs_parses(line):
    words = shlex.split(line, comments=True)
    command, *_ = app.parse_args(words, exit_on_error=False, print_error=False)

    assert command.__name__ == words[0].replace("-", "_")


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
