import numpy as np
import pytest
import tiny
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import stillroom as sr
from stillroom.pretraining.batches import Piece, batches, split
from stillroom.pretraining.packing import pack_reference

CAUSAL = transformers.AutoModelForCausalLM


@settings(max_examples=200)
@given(st.integers(1, 300).flatmap(lambda most: st.tuples(st.just(most), st.lists(st.integers(1, most), max_size=80))))
def test_rows_are_as_full_as_best_fit_decreasing_makes_them(case):
    capacity, lengths = case
    rows, reference = sr.pack(lengths, capacity), np.array(pack_reference(lengths, capacity), int)
    fills = np.bincount(rows, lengths)

    assert sorted(fills) == sorted(np.bincount(reference, lengths))
    assert ((fills > 0) & (fills <= capacity)).all()


def test_empty_documents_and_huge_rows_are_packed():
    assert sr.pack([0, 5, 0], 5).tolist() == [0, 0, 0]
    assert sr.pack(np.array([2**40, 1, 2**40]), 2**40 + 1).max() == 1


@pytest.mark.parametrize(
    ("lengths", "capacity", "words"),
    [
        ([3, 9], 8, "Document 1 has 9 tokens"),
        ([-1], 8, "not a list of token counts"),
        ([1.5], 8, "not a list of token counts"),
        (["a"], 8, "not a list of token counts"),
        ([[1, 2], [3]], 8, "ragged"),
        ([1], 0, "capacity"),
    ],
)
def test_bad_lengths_name_the_remedy(lengths, capacity, words):
    with pytest.raises(sr.StillroomError, match=words):
        sr.pack(lengths, capacity)


@given(
    st.lists(st.integers(2, 200), min_size=1, max_size=30),
    st.sampled_from(["best-fit", "none", "concatenate"]),
    st.integers(2, 100),
    st.integers(1, 300),
    st.integers(1, 3),
)
def test_every_token_is_a_target_once_and_follows_its_own_predecessor(sizes, packing, length, most, processes):
    documents = [1000 * number + np.arange(size) for number, size in enumerate(sizes)]
    made = batches([piece for each in documents for piece in split(each, length)], packing, length, most, processes)
    inputs, targets = (
        np.concatenate([getattr(b, part)[b.weights > 0] for b in made]) for part in ("inputs", "targets")
    )

    assert sorted(targets) == [token for each in documents for token in each[1:]]
    assert (targets == inputs + 1).all()
    assert len(made) % processes == 0
    assert packing != "concatenate" or all(b.weights.all() or not b.weights.any() for b in made)
    assert all(b.inputs.shape[1] <= length and (b.inputs.size <= most or len(b.inputs) == 1) for b in made)


def test_short_documents_get_narrow_rows_with_little_padding():
    pieces = [Piece(np.arange(size)) for size in np.random.default_rng(0).integers(5, 50, 150)]
    made = batches(pieces, "best-fit", 1024, 1024)

    assert max(batch.inputs.shape[1] for batch in made) < 80
    assert sum(map(len, pieces)) > 0.98 * sum(batch.inputs.size for batch in made)


def features(sizes):
    return [{"input_ids": np.random.default_rng(size).integers(4, 40, size).tolist()} for size in sizes]


@pytest.mark.parametrize(("kind", "length"), [("llama", None), ("gpt2", 16), ("bloom", 16)])
def test_the_collator_gives_the_loss_of_separate_documents(kind, length):
    model, rows = tiny.model(kind, CAUSAL, initializer_range=0.3), features([9, 4, 1, 12, 7, 2])
    alone = [torch.tensor([row["input_ids"]]) for row in rows if len(row["input_ids"]) > 1]
    expected = sum(model(ids, labels=ids).loss * (ids.numel() - 1) for ids in alone) / 29

    torch.testing.assert_close(model(**sr.PackedCollator(length, model=model)(rows)).loss, expected)


def test_the_collator_splits_long_documents_and_honours_labels_and_masks():
    long = {"input_ids": list(range(10, 20)), "labels": [-100] * 3 + list(range(13, 20))}
    batch = sr.PackedCollator(4)([long, {"input_ids": [0, 30, 31], "attention_mask": [0, 1, 1]}, {"input_ids": []}])

    assert batch["input_ids"].shape[1] == 4
    assert sorted(batch["labels"][batch["labels"] >= 0].tolist()) == [*range(13, 20), 31]


def test_the_collator_trains_in_a_plain_trainer(tmp_path):
    model, rows = tiny.model("llama", CAUSAL), features([9, 4, 12, 7] * 8)
    options = {"use_cpu": True, "learning_rate": 1e-2, "num_train_epochs": 8, "save_strategy": "no", "report_to": []}
    collator = sr.PackedCollator(16, model=model)
    before = model(**collator(rows)).loss
    transformers.Trainer(model, transformers.TrainingArguments(tmp_path, **options), collator, rows).train()

    assert model(**collator(rows)).loss < before / 2
