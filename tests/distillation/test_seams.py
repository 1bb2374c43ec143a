"""What the shape of the main job promises to those who extend it."""

import gc
import json
import re
import weakref
from pathlib import Path

import numpy as np
import pytest
import tiny

import stillroom as sr
from stillroom.data.opinions import Opinions
from stillroom.data.supervision import Answers
from stillroom.modeling.pretrained import Pretrained
from stillroom.students.learners.base import Learner
from stillroom.teachers.protocol import Cost, Teaching

SOURCE = Path(sr.__file__).parent
MAIN_JOB = ["data", "distillation", "inference", "serving", "students", "teachers", "trust", "estimator.py"]


class KeywordTeacher:
    max_rows = None

    def cost(self, development, held_out):
        return Cost(np.arange(len(development)))

    def answer(self, development, held_out):
        self.development = development
        self.held_out = held_out
        answers = Answers(np.arange(len(development)), self.opinions(development))
        return Teaching(kind="keywords", name="keywords", answers=answers), self.opinions(held_out)

    def opinions(self, rows):
        counts = [[label == tiny.topic_of(text) for label in rows.labels.values] for text in rows.texts]
        return Opinions.of_counts(np.array(counts, float))


def test_a_teacher_written_as_one_class_runs_through_distill_and_sees_no_audit_label(toy_settings, tmp_path):
    teacher = KeywordTeacher()
    model = sr.distill(tiny.table(400, labelled=60), tmp_path, **toy_settings | {"teacher": teacher})
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    new = tiny.table(100, seed=1)

    assert (model.predict(new)["prediction"] == new["label"]).mean() > 0.9
    assert (metrics["teaching"]["kind"], metrics["teacher"]["accuracy"]) == ("keywords", 1.0)
    assert len(teacher.held_out) == metrics["certificate"]["rows"] == 60 - teacher.development.labelled.sum()
    assert not teacher.held_out.labelled.any()
    assert not set(teacher.held_out.texts) & set(teacher.development.texts)


@pytest.mark.parametrize("kind", ["prompts", "laplace"])
def test_a_teachers_model_is_freed_before_the_student_trains(
    kind, toy_settings, teacher, empty_cache, tmp_path, monkeypatch
):
    load = Pretrained.load
    loaded = []

    def watched(self, *arguments):
        model = load(self, *arguments)
        loaded.extend([weakref.ref(model)] if self.name == teacher else [])
        return model

    def stop(*_):
        gc.collect()
        raise InterruptedError([model() for model in loaded])

    monkeypatch.setattr(Pretrained, "load", watched)
    monkeypatch.setattr(Learner, "learn", stop)
    with pytest.raises(InterruptedError) as stopped:
        sr.distill(tiny.table(60), tmp_path / "run", **toy_settings | {"teacher": kind, "training": {"epochs": 1}})
    assert set(stopped.value.args[0]) == {None}


def test_only_the_task_picks_a_label_from_scores():
    files = [file for part in MAIN_JOB for file in [*(SOURCE / part).rglob("*.py"), SOURCE / part] if file.is_file()]
    picking = [file.name for file in files if re.search(r"argmax\((axis=|dim=)?-?1\)", file.read_text())]

    assert sorted(picking) == ["several_labels.py", "task.py"]
