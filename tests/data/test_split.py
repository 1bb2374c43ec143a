from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from stillroom import StillroomError
from stillroom.data.split import assign_roles, audit_share, split, split_for_agreement
from stillroom.data.task import NO_LABEL
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings

ROWS = read_rows(tiny.table(6000), DistillSettings())
TABLE_ROWS = len(ROWS)


def rows_with(labels, rows=TABLE_ROWS, start=0):
    """A table whose first `labels` rows are labelled."""
    part = ROWS[np.arange(start, start + rows) % len(ROWS)]
    part = part.without_labels(np.arange(rows) >= labels)
    return replace(part, counts=replace(part.counts, rows=rows, labelled=min(labels, rows)))


def whole_split(rows, teacher_rows=None):
    development, audit = split(rows)
    return (development, audit) if audit else split_for_agreement(development, teacher_rows)


@given(st.integers(30, 3000), st.floats(0, 1), st.booleans())
def test_every_usable_row_has_exactly_one_role(count, share, teacher):
    rows = rows_with(max(int(share * count), 0 if teacher else 30), count)
    development, audit = whole_split(rows)
    roles = assign_roles(development, np.arange(len(development) * teacher))

    usable = rows.texts if teacher else rows.texts_at(np.flatnonzero(rows.labelled))
    reserve = list(set(audit.pool.texts) - set(audit.rows.texts)) if teacher else []
    given_roles = development.texts_at(np.r_[roles.training, roles.tuning]) + audit.rows.texts + reserve
    assert sorted(given_roles) == sorted(usable)
    assert min(len(roles.training), len(roles.tuning), len(audit.rows)) > 0
    assert set(audit.rows.labelled) == {audit.against == "labels"}
    assert development.labelled[roles.tuning].any() == (audit.against == "labels")


@given(st.integers(1, 120) | st.integers(1, 4000), st.integers(1, 30) | st.integers(1, 2000), st.integers(0, 5000))
def test_a_label_that_was_learned_from_never_audits_once_there_are_more(before, added, start):
    development, _ = split(rows_with(before, start=start))
    _, audit = split(rows_with(before + added, start=start))

    learned = set(development.texts_at(np.flatnonzero(development.labelled)))
    assert not learned & set(audit.rows.texts if audit else [])


def test_the_share_that_audits_never_rises():
    assert (np.diff([audit_share(labels) for labels in range(200_000)]) <= 0).all()


@given(st.integers(30, TABLE_ROWS), st.floats(0, 1))
def test_the_pool_is_held_out_and_leaves_out_no_row_for_having_or_lacking_a_label(count, share):
    rows = rows_with(int(share * count), count)
    development, audit = whole_split(rows)

    assert not set(audit.pool.texts) & set(development.texts)
    if audit.against == "labels" and len(audit.pool):
        drawn = rows.texts_at(np.flatnonzero(rows.draws < audit_share(rows.counts.labelled)))
        assert audit.pool.texts == drawn[::-1][: len(audit.pool)]


@pytest.mark.parametrize(("count", "pool"), [(100, 25), (1000, 300), (6000, 1000)])
def test_a_table_without_labels_keeps_a_pool_that_begins_with_the_teachers_audit(count, pool):
    _, audit = whole_split(rows_with(0, count))

    assert len(audit.pool) == pool
    assert audit.pool.texts[: len(audit.rows)] == audit.rows.texts


@pytest.mark.parametrize("sampled", [0, 5, 300])
def test_picked_labels_change_neither_the_audit_nor_the_pool_and_only_ever_train(sampled):
    plain = rows_with(sampled, 2000)
    picked = (np.arange(2000) >= sampled) & (np.arange(2000) % 7 == 0)
    counts = replace(plain.counts, labelled=sampled + picked.sum(), picked=picked.sum())
    rows = replace(plain, truth=np.where(picked, ROWS.truth[:2000], plain.truth), picked=picked, counts=counts)
    development, audit = whole_split(rows)
    roles = assign_roles(development, np.arange(len(development)))

    assert (audit.rows.texts, audit.pool.texts) == (whole_split(plain)[1].rows.texts, whole_split(plain)[1].pool.texts)
    assert development.picked[roles.training].sum() == development.picked.sum() > 150


def test_what_the_audit_labels_say_changes_nothing_that_development_holds():
    rows = rows_with(300, 500)
    development, audit = split(rows)
    shuffled = replace(rows, truth=np.where(np.isin(rows.texts, audit.rows.texts), (rows.truth + 1) % 3, rows.truth))

    assert split(shuffled)[0].texts == development.texts
    np.testing.assert_array_equal(split(shuffled)[0].truth, development.truth)
    assert not set(development.texts) & set(audit.rows.texts)


def test_an_audit_against_the_teacher_is_sized_by_what_the_teacher_can_afford():
    sizes = [len(whole_split(rows_with(0), teacher_rows)[1].rows) for teacher_rows in (40, 500, 2000, None)]

    assert sizes == [10, 70, 240, 1000]


def test_an_audit_of_votes_counts_the_rows_that_it_passed_over():
    table = tiny.table(1000).select("text", rater_1=pl.when(pl.int_range(1000) % 2 == 0).then("label"))
    rows = read_rows(table, DistillSettings(teacher="votes"))
    _, audit = whole_split(rows)
    drawn = 1 + rows.texts.index(audit.rows.texts[-1])

    assert audit.rows.votes.any(1).all()
    assert audit.passed_over == drawn - len(audit.rows) > 30
    assert len(audit.eligible_texts) + len(audit.other_texts) == len(rows)


@pytest.mark.parametrize("labels", range(11))
def test_any_table_of_ten_rows_gets_all_its_roles_or_a_message(labels):
    outcomes = set()
    for start in range(0, 1500, 10):
        try:
            development, audit = whole_split(rows_with(labels, 10, start))
            roles = assign_roles(development, np.arange(len(development)))
        except StillroomError as error:
            outcomes.add(str(error).rpartition(". ")[2])
        else:
            outcomes.add(min(len(roles.training), len(roles.tuning), len(audit.rows)) > 0)
            assert audit.against == "labels" or (audit.rows.truth == NO_LABEL).all()

    assert True in outcomes
    assert outcomes <= {True, "Add rows or labels; a few hundred work well."}
