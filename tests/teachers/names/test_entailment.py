"""The entailment reader, against plain transformers."""

import numpy as np
import pytest
import tiny
import torch
import transformers
from scipy.special import softmax

from stillroom import StillroomError
from stillroom.modeling.placement import Placement
from stillroom.modeling.pretrained import Pretrained
from stillroom.teachers.names import entailment as module
from stillroom.teachers.names.entailment import EntailmentReader
from stillroom.teachers.names.meanings import Meaning

MEANINGS = [Meaning("food", ("About food", "soup")), Meaning("sport", ("About sport",)), Meaning("", (), residual=True)]
TEXTS = [*tiny.table(6)["text"], "rain " * 500]
DEBERTA = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 32, "pooler_hidden_size": 32}


def reader_of(folder):
    return EntailmentReader(Pretrained.open(folder), Placement.choose("cpu", ray=False), MEANINGS)


@pytest.mark.parametrize(
    ("kind", "outputs", "changes"),
    [
        ("bert", ("contradiction", "neutral", "ENTAILMENT"), {}),
        ("deberta-v2", ("entailment", "not_entailment"), DEBERTA),
    ],
)
def test_the_answers_follow_from_the_models_own_probabilities(tmp_path, empty_cache, float32, kind, outputs, changes):
    network, words = tiny.entailment_model(kind, outputs, **changes)
    entailed = [name.lower() for name in outputs].index("entailment")

    @torch.no_grad()
    def odds(text, hypothesis):
        probability = network(**words(text, hypothesis, truncation=True, return_tensors="pt")).logits.softmax(1)[0]
        return float(probability[entailed] / (1 - probability[entailed]))

    floor = np.exp(module.LEAST_LOG_ODDS)
    sums = [[floor + sum(odds(text, one) for one in each.hypotheses) for each in MEANINGS[:2]] + [1] for text in TEXTS]
    reading, _ = reader_of(tiny.saved(tmp_path / "nli", network, words)).read(TEXTS, np.ones((len(TEXTS), 3), bool))

    np.testing.assert_allclose(reading.probabilities, softmax(np.log(sums), axis=1), atol=1e-4)


def test_only_the_shortlist_is_asked_about_and_a_rerun_loads_no_model(entailment, empty_cache, monkeypatch):
    shortlists = np.tile([False, True, True], (len(TEXTS), 1))
    assert reader_of(entailment).cost(TEXTS)["cached"] == 0
    first, seconds = reader_of(entailment).read(TEXTS, shortlists)

    monkeypatch.setattr(transformers.AutoModelForSequenceClassification, "from_pretrained", None)
    again, seconds_again = reader_of(entailment).read(TEXTS, shortlists)

    assert (first.probabilities[:, 0] == 0).all()
    np.testing.assert_array_equal(again.probabilities, first.probabilities)
    assert seconds_again == pytest.approx(seconds)
    assert reader_of(entailment).cost(TEXTS)["questions"] == 0
    with pytest.raises(StillroomError):
        reader_of(entailment).read(TEXTS, np.ones_like(shortlists))


def test_a_model_of_another_kind_is_refused(encoder):
    with pytest.raises(StillroomError, match='no output named "entailment"'):
        reader_of(encoder)
