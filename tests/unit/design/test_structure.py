"""The partition of a design into fields, relations and buffered columns."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from scipy import sparse

from pgfm_pymc.design import composite_fields
from pgfm_pymc.design.structure import analyze_design
from tests.support.designs import create_designs
from tests.support.helpers import create_design


def analyze_array(X, groups, relations=None, merges_small_fields=True):
    group_index = np.unique(groups, return_inverse=True)[1]
    return analyze_design(sparse.csr_matrix(X), relations, group_index, merges_small_fields)


@given(create_designs() | create_designs(has_two_sides=True))
def test_partition_covers_each_feature_once_and_expands_to_the_input(case):
    X, groups = case
    with patch.object(composite_fields, "MIN_ROWS_PER_LEVEL", 1):
        design = analyze_array(X, groups)
    parts = [design.empty_features, *(field.features for field in design.fields)]
    parts += [field.relation.features for field in design.fields + design.composite_fields if field.relation]
    if design.buffered:
        parts.append(design.buffered.features)
    assert sorted(np.concatenate(parts)) == list(range(X.shape[1]))
    np.testing.assert_array_equal(design.expand_columns(np.arange(X.shape[1])).toarray(), X)
    assert not X[:, design.empty_features].any()


@given(create_designs())
def test_features_that_are_solved_together_share_no_row(case):
    X, groups = case
    design = analyze_array(X, groups)
    runs = [field.features for field in design.fields]
    if design.buffered:
        runs += np.split(design.buffered.features, np.flatnonzero(~design.buffered.continues_run)[1:])
    assert all(np.count_nonzero(X[:, run], axis=1).max() <= 1 for run in runs)


@given(create_designs() | create_designs(has_two_sides=True))
def test_reported_group_sums_hold_in_every_row(case):
    X, groups = case
    design = analyze_array(X, groups)
    for group in np.flatnonzero(design.row_sums):
        columns = X[:, design.group_index == group]
        assert np.all(columns.sum(axis=1) == design.row_sums[group])
        assert not design.is_one_hot[group] or np.all(np.count_nonzero(columns, axis=1) == 1)


@given(create_designs(has_two_sides=True))
def test_columns_that_ids_determine_become_relations(case):
    design = analyze_array(*case)
    assert [len(field.features) for field in design.fields] == [14, 13]
    assert design.matrix.nnz == 2 * design.row_count
    assert design.sides is not None


def test_one_hot_group_in_a_relation_is_recognized():
    assert analyze_array(*create_design("sides", 40)).is_one_hot.tolist() == [True, True, True, False, False]


def test_one_differing_row_keeps_a_column_out_of_the_relation():
    X, groups = create_design("sides", 40)
    X[-1, 10] += 1e-9
    assert analyze_array(X, groups).buffered.features.tolist() == [10]


def test_fields_are_found_without_groups():
    X, _ = create_design("one-hot", 40)
    assert [field.features.tolist() for field in analyze_array(X, np.zeros(7)).fields] == [
        [0, 1, 2, 3],
        [4, 5, 6],
    ]


@pytest.mark.parametrize("dense_count", [0, 20])
def test_id_of_a_stated_relation_is_always_a_field(dense_count):
    ids, _ = create_design("one-hot", 40)
    X = np.hstack([ids, np.zeros((40, 2)), np.random.default_rng(0).normal(size=(40, dense_count))])
    relations = sparse.csr_matrix(([0.5, 2.0], ([4, 5], [7, 8])), shape=(X.shape[1],) * 2)
    design = analyze_array(X, np.repeat(range(4), [4, 3, 2, dense_count]), relations)
    assert design.fields[-1].relation.features.tolist() == [7, 8]


def test_small_fields_are_merged_as_far_as_their_combinations_have_enough_rows():
    X, groups = create_design("small fields", 400)
    design = analyze_array(X, groups)
    assert [len(field.features) for field in design.composite_fields] == [12]
    assert [len(field.features) for field in design.fields] == [4, 3]
    assert analyze_array(X[:100], groups).composite_fields == []
    assert analyze_array(X, groups, merges_small_fields=False).composite_fields == []


def test_merged_fields_keep_their_group_sums_beside_a_relation():
    sides, side_groups = create_design("sides", 400)
    X, groups = create_design("small fields", 400, seed=1)
    X, groups = np.hstack([sides, X[:, -8:]]), np.append(side_groups, 1 + groups[-8:])
    merged, separate = (analyze_array(X, groups, merges_small_fields=flag) for flag in (True, False))
    assert merged.merged_relations
    assert merged.sides is None
    np.testing.assert_array_equal(merged.row_sums, separate.row_sums)
    np.testing.assert_array_equal(merged.is_one_hot, separate.is_one_hot)
