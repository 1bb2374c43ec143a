import re
import subprocess
import sys
from pathlib import Path

import datasets
import huggingface_hub
import numpy as np
import polars as pl
import pytest
import tiny

import stillroom as sr
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import read_table

TABLE = tiny.table(30, seed=5, labelled=20)
STORED = Path(__file__).parent / "promises" / "stored"


def dataset():
    """Its labels are numbers with names, and its rows are a selection from more."""
    codes = [-1 if label is None else list(tiny.TOPICS).index(label) for label in TABLE["label"]]
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=list(tiny.TOPICS)))
    backwards = datasets.Dataset.from_dict({"text": TABLE["text"][::-1], "label": codes[::-1]}, features)
    return backwards.select(range(29, -1, -1))


FORMS = {
    "lazy": TABLE.lazy,
    "pandas": TABLE.to_pandas,
    "arrow": TABLE.to_arrow,
    "arrow stream": lambda: TABLE.to_arrow().to_reader(),
    "dataset": dataset,
    "formatted dataset": lambda: dataset().with_format("numpy"),
    "streamed dataset": lambda: dataset().to_iterable_dataset(),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_libraries_tables_are_read_and_predicted_alike(form, toy_run):
    model = sr.Classifier.from_pretrained(toy_run)

    assert read_table(FORMS[form](), TableOptions()).equals(TABLE)
    assert model.predict(FORMS[form]()).equals(model.predict(TABLE))


def test_other_libraries_columns_are_texts(toy_run):
    model = sr.Classifier.from_pretrained(toy_run)
    for column in TABLE.to_pandas()["text"], TABLE.to_arrow()["text"], dataset()["text"], TABLE["text"]:
        assert model.predict(column).equals(model.predict(TABLE))


def test_a_dataset_with_splits_is_asked_for_one(toy_run):
    with pytest.raises(sr.StillroomError, match="splits train, test"):
        sr.Classifier.from_pretrained(toy_run).predict(datasets.DatasetDict(train=dataset(), test=dataset()))


def test_a_hub_id_goes_through_huggingface_hub_and_fetches_only_what_is_needed(toy_run, tmp_path, monkeypatch):
    def download(name, revision, allow_patterns):
        source, target = {"team/topics": toy_run, "team/elastic": STORED / "elastic-1"}[name], tmp_path / name
        files = [file.relative_to(source).as_posix() for file in source.rglob("*") if file.is_file()]
        for file in huggingface_hub.utils.filter_repo_objects(files, allow_patterns=allow_patterns):
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            (target / file).write_bytes((source / file).read_bytes())
        return target

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)

    assert sr.Classifier.from_pretrained("team/topics").predict("soup and rice")["prediction"][0] == "food"
    assert {file.name for file in tmp_path.rglob("*.*")} == {
        "stillroom.json",
        "tokenizer.json",
        *(graph.name for graph in (toy_run / "model").glob("*.onnx")),
    }
    assert sr.ElasticSSM.from_pretrained("team/elastic").config.channels == 4


@pytest.mark.parametrize(
    ("absent", "arguments", "remedy"),
    [
        ("matplotlib", "evaluate {model} {table} --report {table}.html", "Run: pip install matplotlib"),
        ("ray", "predict {model} {table} --ray", "Run: pip install 'ray[data]'"),
        (
            "torch",
            "distill {table} --out {table}.run",
            "Install the whole of stillroom. In a clone of its repository, run: pip install .",
        ),
    ],
)
def test_a_missing_package_prints_its_install_command(toy_run, tmp_path, absent, arguments, remedy):
    TABLE.write_csv(table := tmp_path / "table.csv")
    script = f"""import sys
class Absent:
    def find_spec(self, name, *_):
        if name == {absent!r}: raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
from stillroom.cli import main; main()"""
    line = [sys.executable, "-c", script, *arguments.format(model=toy_run, table=table).split()]
    done = subprocess.run(line, capture_output=True, text=True)

    assert done.returncode == 2
    assert done.stderr.endswith(f"Error: This needs {absent}, which is not installed. {remedy}\n")


def test_the_docs_run_the_graph_with_no_stillroom(toy_run, tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "production.md").read_text()
    (code,) = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "onnxruntime" in block]
    (tmp_path / "sentiment").symlink_to(toy_run)
    texts = ["the soup was rice", " ".join(tiny.STRANGE), " rain [SEP] </s> "]
    script = f"import sys, json; sys.modules['stillroom'] = None\n{code}\n"
    script += f"for text in {texts}: print(json.dumps(dict(zip('abc', classify(text)))))"

    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).splitlines()[-3:]
    labels, confidences, abstained = pl.read_ndjson(b"\n".join(printed))
    expected = sr.Classifier.from_pretrained(toy_run, budget="full").predict(texts)
    assert (labels.to_list(), abstained.to_list()) == (expected["prediction"].to_list(), expected["abstain"].to_list())
    np.testing.assert_allclose(confidences, expected["confidence"], atol=1e-4)
