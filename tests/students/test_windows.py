"""`--whole-text`: the windows, their graph, and a whole run."""

import json

import numpy as np
import polars as pl
import pytest
import tiny
import torch

import stillroom as sr
from stillroom.inference.runtime import Runtime
from stillroom.modeling.batches import model_inputs
from stillroom.modeling.lora import merge_adapters
from stillroom.students.export.network import export_network, save_graph
from stillroom.students.heads import MatchedHead
from stillroom.students.windows import Framing, WindowedStudent

SIZE = 10
LENGTHS = [0, 1, 9, 10, 11, 20, 21, 63, 200]


def student_with(centred=True):
    student = WindowedStudent(tiny.model("bert"), Framing(1, SIZE, 1, centred), classes=3, rank=2, frozen_share=0.5)
    student.head = MatchedHead(32)
    with torch.no_grad():
        student.leaning.copy_(torch.tensor([0.3, -0.1, 1.0]))
        student.head.by_features.normal_()
    merge_adapters(student.backbone.base_model)
    return student.eval().requires_grad_(False)


def rows():
    random = np.random.default_rng(0)
    return [[2, *random.integers(4, 40, length).tolist(), 3] for length in LENGTHS]


def test_every_token_is_read_once_in_the_fewest_windows_of_equal_length():
    student = student_with()
    for row in rows():
        windows = [window.tolist() for window in student._windows(torch.tensor(row))]

        assert [token for window in windows for token in window[1:-1]] == row[1:-1]
        assert {(window[0], window[-1]) for window in windows} == {(2, 3)}
        assert len(windows) == max(np.ceil((len(row) - 2) / SIZE), 1)
        assert np.ptp([len(window) for window in windows]) <= 1


@pytest.mark.parametrize("centred", [True, False])
def test_the_graph_in_one_padded_batch_agrees_with_torch_a_row_at_a_time(centred, tmp_path):
    student = student_with(centred)
    save_graph(export_network(student), tmp_path / "model.onnx")
    runtime = Runtime(tmp_path / "model.onnx", 0)
    ids, mask = model_inputs(rows(), 0, torch.device("cpu"))
    found = runtime.session.run(None, {"input_ids": ids.numpy(), "attention_mask": mask.numpy()})
    alone = [student(*model_inputs([row], 0, torch.device("cpu")))._asdict() for row in rows()]

    assert len(found) == 5
    for name, values in zip(runtime.outputs, found, strict=True):
        np.testing.assert_allclose(values, torch.cat([each[name] for each in alone]), atol=1e-4, err_msg=name)


def buried(rows, longest, seed):
    """Only the last words of each text say what it is about."""
    random = np.random.default_rng(seed)
    filler = [" ".join(random.choice(tiny.FILLER, random.integers(longest // 2, longest))) for _ in range(rows)]
    return tiny.table(rows, seed).with_columns(text=pl.Series(filler) + " " + pl.col("text"))


@pytest.mark.parametrize("whole_text", [True, False])
def test_a_deciding_end_is_found_only_with_the_flag_and_a_run_without_it_says_so(whole_text, encoder, tmp_path, capsys):
    training = {"learning_rate": 5e-3, "epochs": 8, "max_tokens": 16}
    model = sr.distill(
        buried(500, 60, 0),
        tmp_path / "run",
        student=encoder,
        teacher="labels",
        whole_text=whole_text,
        training=training,
    )
    verdict = " ".join(json.loads((tmp_path / "run" / "metrics.json").read_text())["verdict"])
    assert ("--whole-text" in capsys.readouterr().err) == ("--whole-text" in verdict) == (not whole_text)

    new = buried(60, 600, 1)
    accuracy = (model.predict(new)["prediction"] == new["label"]).mean()
    assert accuracy > 0.9 if whole_text else accuracy < 0.6
    assert ("--whole-text" in capsys.readouterr().err) == (not whole_text)


def test_a_student_that_is_no_encoder_is_refused(teacher, tmp_path):
    for student in (teacher, "elastic"):
        with pytest.raises(sr.StillroomError, match="--whole-text needs an encoder"):
            sr.distill(tiny.table(100), tmp_path / "run", student=student, whole_text=True)
