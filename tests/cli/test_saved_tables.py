"""Every command that reads a table gives one result, however the table was saved."""

import shutil

import languages
import pytest
import tiny
import transformers

TABLE = tiny.table(130, seed=9)
TITLE = "Export of last week\r\n\r\n"


def untidy(separator):
    text = TABLE.rename(str.upper).write_csv(separator=separator, line_terminator="\r\n")
    return TITLE + text.replace("\r\n", f"\r\n{separator}\r\n", 3)


FORMS = {
    "clean.csv": TABLE.write_csv,
    "semicolons.csv": lambda path: path.write_bytes(untidy(";").encode("utf-8-sig")),
    "unicode.txt": lambda path: path.write_bytes(untidy("\t").encode("utf-16")),
    "array.json": TABLE.write_json,
    "book.xlsx": lambda path: TABLE.write_excel(path, position="C4"),
}
COMMANDS = {
    "distill": "{table} --out {new} --student elastic --plan",
    "predict": "{run} {table} --prefix new_",
    "evaluate": "{run} {table}",
    "count": "{run} {table}",
    "certify": "{copy} {table}",
    "pretrain": "{writer} {table} --plan --probe.samples 0",
    "probe": "{writer} --corpus {table} --limit 5",
    "generate": "{writer} {table} --regex [ab] --max-tokens 2 --prefix new_",
    "train-diffusion": "{table} --out {new} --steps 1 --length 4 --batch-size 64",
}


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    words = languages.byte_level()
    network = tiny.model("llama", transformers.AutoModelForCausalLM, vocab_size=len(words), eos_token_id=0)
    return tiny.saved(tmp_path_factory.mktemp("writer"), network, words)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_way_of_saving_gives_the_clean_files_result(name, command, toy_run, writer, tmp_path, monkeypatch):
    results = []
    for form, save in FORMS.items():
        folder = tmp_path / form
        shutil.copytree(toy_run, folder / "copy")
        save(folder / form)
        monkeypatch.chdir(folder)
        line = COMMANDS[name].format(table=form, run=toy_run, copy="copy", new="new", writer=writer)
        status, printed, said = command(name, *line.split(), "--json")
        assert status == 0, said
        lines = printed.replace(form, "").lower().splitlines()
        results.append([line for line in lines if "seconds" not in line and "sha256" not in line])
        assert results[-1] == results[0], form
