"""What programs may rely on. interface.txt gains a line with each new name, argument, flag or route, and loses none.

`python tests/promises/test_interface.py` prints the lines of the present code.
"""

import dataclasses
import inspect
import os
import re
from pathlib import Path

import polars as pl

import stillroom as sr
from stillroom.cli import app
from stillroom.constraints.guide import Guide
from stillroom.generation.sampler import Sample
from stillroom.inference.classifier import Engine
from stillroom.inference.evaluation import evaluate_table
from stillroom.inference.serving.app import application
from stillroom.inference.settings import EvaluateSettings, ServeSettings

HERE = Path(__file__).parent
RETURNED = [Guide, Sample]


def parameters(name, function):
    """A line each, so that adding one changes no other. Defaults are left out, as they may be improved."""
    yield name
    for place, one in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        keyword = one.kind in (one.KEYWORD_ONLY, one.VAR_KEYWORD)
        spelled = "**" if one.kind == one.VAR_KEYWORD else one.name + ("" if one.default is one.empty else "=")
        yield f"{name}({'*' if keyword else place}: {spelled})"


def python_names():
    for name, thing in [
        *((name, getattr(sr, name)) for name in sr.__all__),
        *((one.__name__, one) for one in RETURNED),
    ]:
        made_by_users = thing not in (*RETURNED, sr.Constraint, sr.StillroomError)
        yield from parameters(name, thing) if made_by_users else [name]
        if dataclasses.is_dataclass(thing) and not made_by_users:
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
        for member, value in vars(thing).items() if inspect.isclass(thing) else ():
            if re.fullmatch(r"[a-z].*|__(call|and|or|invert)__", member) and not member.endswith("_request"):
                found = getattr(thing, member)
                if inspect.isroutine(found) and callable(found):
                    yield from parameters(f"{name}.{member}", found)
                elif hasattr(value, "__get__"):
                    yield f"{name}.{member}"


def flags():
    for command in (name for name in app if not name.startswith("-")):
        for argument in app[command].assemble_argument_collection(default_parameter=app.default_parameter):
            if argument.children or not argument.show:
                continue
            choices = argument.get_choices() or ()
            for name in argument.names:
                yield f"stillroom {command} {name}" + (f" at {argument.index}" if name[0] != "-" else "")
                yield from (f"stillroom {command} {name} {choice}" for choice in choices)


def routes():
    served = application(Engine(HERE / "stored" / "classifier-1"), ServeSettings())
    yield from (f"{method} {route.path}" for route in served.routes for method in route.methods - {"HEAD"})
    for name in "Question", "Answers", "Answer", "Refusal":
        yield from (f"JSON {name}.{field}" for field in served.openapi()["components"]["schemas"][name]["properties"])
    metrics = next(middleware.kwargs["metrics"] for middleware in served.user_middleware)
    yield from (f"metric {one.name}" for one in metrics.registry.collect() if one.name.startswith("stillroom"))


def outputs():
    engine, table = Engine(HERE / "stored" / "classifier-1-elastic"), pl.DataFrame({"text": ["fog"], "label": ["food"]})
    yield from (f"column {name}" for name in engine.columns(engine.score([])[0], probabilities=False).columns)
    yield from (f"evaluate --json {key}" for key in evaluate_table(engine, table, EvaluateSettings()).figures)


def interface():
    return sorted({*python_names(), *flags(), *routes(), *outputs()})


def test_nothing_public_has_gone_and_nothing_is_public_by_accident():
    pinned, present = set((HERE / "interface.txt").read_text().splitlines()), set(interface())

    assert pinned - present == set(), "Programs rely on these. Keep them working."
    assert present - pinned == set(), "Each of these would be a promise for ever. If that is meant, pin it."


if __name__ == "__main__":
    print(*interface(), sep=os.linesep)
