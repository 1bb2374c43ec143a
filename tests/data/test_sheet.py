import openpyxl
import tiny

from stillroom.data.sheet import TO_LABEL, write_sheet
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings

ROWS = read_rows(tiny.table(40, labelled=0), DistillSettings(labels={"0": "food", "1": "sport"}))


def written(folder, blank):
    return write_sheet(ROWS.cells, ROWS.labels, folder, TO_LABEL, False, blank)


def test_only_the_untouched_sheet_of_the_last_run_is_replaced(tmp_path):
    tiny.table(700).select("text").write_excel(tmp_path / "to_label.xlsx")
    theirs = (tmp_path / "to_label.xlsx").read_bytes()
    first = written(tmp_path, blank=None)
    second = written(tmp_path, blank=first.digest)

    assert first.path == second.path == tmp_path / "to_label_2.xlsx"
    assert (tmp_path / "to_label.xlsx").read_bytes() == theirs

    workbook = openpyxl.load_workbook(second.path)
    workbook.worksheets[0]["A2"] = "a corrected text"
    workbook.save(second.path)
    assert written(tmp_path, blank=second.digest).path.name == "to_label_3.xlsx"


def test_the_drop_down_offers_names_and_not_numbers(tmp_path):
    workbook = openpyxl.load_workbook(written(tmp_path, blank=None).path)

    assert list(workbook["Labels"].values) == [("food",), ("sport",)]
