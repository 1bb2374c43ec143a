"""What a person who labels the toy table does, for the tests of the labelling loop."""

import shutil

import openpyxl
import tiny

from stillroom.labelling.settings import ClaimSettings
from stillroom.serving.labelling.session import Session


def copied(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


def wrong_topic(text):
    return "sport" if tiny.topic_of(text) == "food" else "food"


def fill(sheet, label_of=lambda place, text: tiny.topic_of(text)):
    """Fill in a sheet. `label_of` gives None for a row that is left blank."""
    workbook = openpyxl.load_workbook(sheet)
    for place, (text, label) in enumerate(workbook.worksheets[0].iter_rows(min_row=2)):
        label.value = label_of(place, text.value)
    workbook.save(sheet)
    return sheet


def session_of(run, **claims):
    return Session(run, ClaimSettings(**claims))


def answer(session, count=10**6, label_of=tiny.topic_of, purpose="certify"):
    """Answer up to `count` of the page's texts, and give them."""
    texts = []
    while len(texts) < count and (row := session.state()[purpose]["row"]):
        texts.append(row["cells"][0][1])
        session.answer(row["key"], label_of(texts[-1]))
    return texts
