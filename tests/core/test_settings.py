import enum
import json
import shutil
import subprocess
import sys
from dataclasses import fields, is_dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import get_type_hints

import numpy as np
import polars as pl
import pytest
import torch

import stillroom as sr
from stillroom.cli import main
from stillroom.core.labels import declared_labels
from stillroom.core.settings import build
from stillroom.core.tables.options import TableOptions
from stillroom.distillation.settings import DistillSettings
from stillroom.elastic.config import ElasticConfig
from stillroom.generation.continuous import folder as diffusion_folder
from stillroom.generation.settings import DiffusionSettings, GenerateSettings, GenerateTableSettings
from stillroom.inference.settings import EvaluateSettings, PredictSettings, ServeSettings
from stillroom.pretraining.settings import PretrainSettings, ProbeSettings

STORED = Path(__file__).parents[1] / "promises" / "stored"
COMMANDS = [DistillSettings, PredictSettings, EvaluateSettings, ServeSettings, PretrainSettings, ProbeSettings]
COMMANDS += [GenerateSettings, GenerateTableSettings, DiffusionSettings, ElasticConfig, TableOptions]
GROUPS = [hint for kind in COMMANDS for hint in get_type_hints(kind).values() if is_dataclass(hint)]
Head = enum.Enum("Head", {"SOFTMAX": "softmax"}, type=str)


@pytest.mark.parametrize("kind", dict.fromkeys(COMMANDS + GROUPS), ids=lambda kind: kind.__name__)
def test_every_field_refuses_a_value_of_the_wrong_type(kind):
    hints = get_type_hints(kind)
    for entry in fields(kind):
        mistaken = "no" if hints[entry.name] in (bool, bool | None) else True
        for value in (mistaken, object(), float("nan"), float("inf"), b"bytes", [["nested"]], np.array(object())):
            with pytest.raises(sr.StillroomError, match=rf"^The setting {entry.name.replace('_', '-')} is .+\. Give "):
                kind(**{entry.name: value})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"int8": "no"}, "int8 is 'no'. Give True or False."),
        ({"int8": 2}, "int8 is 2. Give True or False."),
        ({"question": 5}, "question is 5. Give a string."),
        ({"question": Path("q.txt")}, "Give a string."),
        ({"seed": True}, "seed is True. Give a whole number of at least 0 and below 4294967296."),
        ({"seed": np.True_}, "Give a whole number"),
        ({"seed": "1"}, "seed is '1'. Give a whole number"),
        ({"seed": None}, "seed is None. Give a whole number"),
        ({"max_error": 1}, "max-error is 1. Give a number above 0 and below 1."),
        ({"training": {"epochs": 10**400}}, "Give a number above 0."),
        ({"head": "linear"}, "head is 'linear'. Give one of dirichlet, softmax."),
        ({"student": 3}, "student is 3. Give a model's name or the path of its folder."),
        ({"annotations": [1]}, "annotations is [1]. Give a path, or a list of them."),
        ({"labels": 2}, "labels is 2. Give a list of labels"),
        ({"lora": 8}, "lora is 8. Give a dict of any of rank, start."),
        ({"lora": {"rank": 1.5}}, "lora.rank is 1.5. Give a whole number of at least 1."),
        ({"lora": {"rang": 1}}, 'There is no setting "lora.rang". Did you mean "rank"?'),
        ({"lora": {1: 1}}, "The settings are rank, start."),
        ({"max_eror": 0.1}, 'There is no setting "max_eror". Did you mean "max_error"?'),
    ],
)
def test_a_refusal_names_the_setting_the_value_and_what_to_give(tmp_path, given, message):
    with pytest.raises(sr.StillroomError) as refusal:
        sr.distill(tmp_path / "texts.csv", tmp_path / "run", **given)
    assert message in str(refusal.value)


def test_a_refusal_does_not_show_the_api_key():
    with pytest.raises(sr.StillroomError, match=r"^The setting api-key is of type bytes\. Give a string\.$"):
        ServeSettings(api_key=b"secret")


@pytest.mark.parametrize(
    ("kind", "name", "given", "kept"),
    [
        (DistillSettings, "seed", np.uint32(3), 3),
        (DistillSettings, "max_error", np.float32(0.25), 0.25),
        (DistillSettings, "max_error", Fraction(1, 4), 0.25),
        (DistillSettings, "int8", np.True_, True),
        (DistillSettings, "int8", 1, True),
        (DistillSettings, "head", Head.SOFTMAX, "softmax"),
        (DistillSettings, "head", np.str_("softmax"), "softmax"),
        (DistillSettings, "question", "caf\udce9?", "caf\udce9?"),
        (DistillSettings, "student", Path("model"), "model"),
        (DistillSettings, "teacher_model", Path("model"), "model"),
        (DistillSettings, "device", torch.device("cpu"), "cpu"),
        (DistillSettings, "device", 1, "cuda:1"),
        (DistillSettings, "transfer", "more.csv", Path("more.csv")),
        (DistillSettings, "annotations", "a.csv", (Path("a.csv"),)),
        (DistillSettings, "annotations", ["a.csv", Path("b.csv")], (Path("a.csv"), Path("b.csv"))),
        (DistillSettings, "annotations", None, ()),
        (DistillSettings, "votes", [2, "rater"], ("2", "rater")),
        (TableOptions, "text_column", 2, ("2",)),
        (TableOptions, "text_column", "", ()),
        (TableOptions, "text_column", np.array(["a", "b"]), ("a", "b")),
        (TableOptions, "label_column", 2, "2"),
        (TableOptions, "sheet", 2, "2"),
        (PredictSettings, "budget", 4, "4"),
        (PredictSettings, "delimiter", "tab", "\t"),
        (ProbeSettings, "against", Path("base"), "base"),
        (PretrainSettings, "epochs", 2, 2.0),
        (GenerateSettings, "temperature", 0, 0.0),
        (GenerateSettings, "seed", 2**70, 2**70),
    ],
)
def test_another_spelling_of_a_value_becomes_the_annotated_type(kind, name, given, kept):
    settings = build(kind, {name: given})
    assert getattr(settings, name) == kept
    assert type(getattr(settings, name)) is type(kept)
    assert replace(settings) == settings == kind(**{name: given})


def test_labels_are_any_collection_of_scalars_a_mapping_or_a_file(tmp_path):
    file = tmp_path / "labels.toml"
    file.write_text('0 = "no"\n1 = "yes"')
    collections = [[0, 1], ("0", "1"), np.arange(2), pl.Series([0, 1]), range(2), iter("01")]
    for given in (*collections, {0: "no", 1: "yes"}, file, str(file), [file]):
        assert declared_labels(replace(build(DistillSettings, {"labels": given})).labels).values == ["0", "1"]
    assert DistillSettings(labels=[False, 1.5]).labels == ["False", "1.5"]


def test_a_group_is_a_dict_an_instance_or_none():
    settings = DistillSettings(lora={"rank": np.int64(4)}, remote=None)
    assert settings.lora.rank == 4
    assert settings.remote == DistillSettings().remote
    assert DistillSettings(lora=settings.lora) == settings
    with pytest.raises(sr.StillroomError, match="Give a dict of any of rank"):
        replace(settings, lora=settings.training)


@pytest.mark.parametrize(
    ("flags", "config", "named"),
    [
        (["--max-error", "nan"], "", "max-error is nan"),
        ([], "max-error = nan", "max-error is nan"),
        ([], "seed = true", "seed"),
        (
            ["--teacher-rows", "1e3", "--question", "5"],
            "sheet = 2\nlabels = [0, 1]\nteacher-model = 5",
            "texts.csv does not exist",
        ),
        ([], 'int8 = "maybe"', "int8"),
        ([], "[lora]\nrank = 0", "rank is 0"),
    ],
)
def test_flags_and_files_are_checked_before_the_table_is_read(tmp_path, capsys, flags, config, named):
    file = tmp_path / "settings.toml"
    file.write_text(config)
    with pytest.raises(SystemExit, match="2"):
        main(["distill", "texts.csv", "--out", str(tmp_path / "run"), "--config", str(file), *flags])
    assert named in capsys.readouterr().err


def test_help_imports_neither_pydantic_nor_an_array_library():
    script = """
import sys
from stillroom.cli import main
for command in ([], ["distill"], ["pretrain"], ["generate"]):
    main([*command, "--help"])
print(sorted({"pydantic", "numpy", "polars", "torch"} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-1] == "[]"


@pytest.mark.parametrize(
    "change",
    [{"format": "1"}, {"format": True}, {"width": "4"}, {"length": 8.5}, {"length": 0}, {"FLAG": "no"}, {"depth": 1}],
    ids=str,
)
@pytest.mark.parametrize(
    ("name", "flag", "load"),
    [("elastic", "positions", sr.ElasticSSM.from_pretrained), ("diffusion", "padded", diffusion_folder.load)],
)
def test_a_wrong_value_in_stored_json_is_reported_as_damage(tmp_path, name, flag, load, change):
    folder = shutil.copytree(STORED / f"{name}-1", tmp_path / name)
    path = folder / f"{name}.json"
    stored = json.loads(path.read_bytes())
    ((key, value),) = change.items()
    key = key.replace("FLAG", flag)
    (stored if key == "format" else stored.get("shape", stored))[key] = value
    path.write_text(json.dumps(stored))

    with pytest.raises(sr.StillroomError, match=rf"{name}\.json is damaged \(.*{key}"):
        load(folder)
