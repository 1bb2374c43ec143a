"""The main job on real models. It skips where they cannot be downloaded."""

import json
from pathlib import Path

import polars as pl
import pytest

import stillroom as sr
from stillroom.modeling.pretrained import Pretrained

MESSAGES = Path(__file__).parents[2] / "examples" / "support_messages.csv"
TEACHER, MULTILINGUAL = "google/flan-t5-base", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@pytest.mark.slow
def test_english_rows_with_no_labels_teach_a_multilingual_student_other_languages(tmp_path):
    try:
        for name in (TEACHER, MULTILINGUAL):
            Pretrained.open(name)
    except sr.StillroomError as error:
        pytest.skip(str(error))

    table = pl.read_csv(MESSAGES).filter(pl.col("topic").is_in(["billing", "delivery"])).select("message").head(70)
    prompts = {"per_row": 2, "balance": True}  # Left to itself, this teacher calls most rows billing.
    settings = {"teacher_model": TEACHER, "student": MULTILINGUAL, "prompts": prompts, "training": {"epochs": 2}}
    model = sr.distill(table, tmp_path, labels=["billing", "delivery"], **settings)
    foreign = {
        "Mein Paket ist immer noch nicht angekommen.": "delivery",
        "Me han cobrado dos veces en la tarjeta.": "billing",
        "快递员把包裹送错了地址。": "delivery",
        "Le montant de ma facture est faux.": "billing",
    }

    assert model.predict(list(foreign))["prediction"].to_list() == list(foreign.values())
    assert json.loads((tmp_path / "metrics.json").read_text())["prompts_per_row"] == 2
