"""Partitions the features by the way that they are updated: in fields, in relations, or with a row buffer."""

import numpy as np
from scipy import sparse

from pgfm_pymc.design.column_statistics import find_disjoint_runs
from pgfm_pymc.design.composite_fields import merge_fields
from pgfm_pymc.design.fields import Field
from pgfm_pymc.design.partition import BufferedColumns, Design
from pgfm_pymc.design.relation_detection import extract_relation
from pgfm_pymc.design.row_matrix import RowMatrix
from pgfm_pymc.numerics.sparse import get_csr_arrays

# A field's pass reads whole rows, so with longer rows the row buffer is cheaper. Large fields then still get
# the pass, for their collapsed scales.
MAX_SHORT_ROW_LENGTH = 12
MIN_LARGE_FIELD_SIZE = 64
MIN_LARGE_FIELD_COUNT = 4  # that may get a pass; more do while their copies of the rows stay small
MAX_COPIED_ENTRY_COUNT = 5 * 10**6
MIN_FIELD_COVERAGE = 0.5  # the fraction of the rows that have a level
MAX_RELATION_SEARCH_COUNT = 12  # of the largest fields


def analyze_design(
    matrix: sparse.csr_matrix,
    relations: sparse.csr_matrix | None,
    group_index: np.ndarray,
    merges_small_fields: bool,
) -> Design:
    """Find the fields of a canonical CSR matrix, and move the columns that they determine into `relations`.

    Only the conjugate updates can use composite fields, so `merges_small_fields` must be false without them.
    """
    group_index = np.array(group_index, np.int32)
    runs, entry_counts = find_disjoint_runs(get_csr_arrays(matrix), group_index)
    has_rows = entry_counts > 0
    is_stated_id = _find_ids(relations, len(group_index))
    min_entry_count = MIN_FIELD_COVERAGE * matrix.shape[0]
    stated_ids = [run for run in runs if is_stated_id[run].any()]
    other_runs = [run for run in runs if len(run) > 1 and not is_stated_id[run].any()]
    candidates = stated_ids + [run for run in other_runs if entry_counts[run].sum() >= min_entry_count]
    candidates.sort(key=len, reverse=True)

    selected = candidates
    found = _extract_relations(
        matrix, relations, candidates[:MAX_RELATION_SEARCH_COUNT], candidates, has_rows
    )
    small_fields = _select_small_fields(candidates, _find_related(found[1], len(group_index)))
    merged = merge_fields(*found, small_fields if merges_small_fields else [])
    if merged.matrix.nnz > MAX_SHORT_ROW_LENGTH * matrix.shape[0]:
        max_count = max(MIN_LARGE_FIELD_COUNT, MAX_COPIED_ENTRY_COUNT // found[0].nnz)
        selected = [
            run
            for position, run in enumerate(candidates)
            if is_stated_id[run].any() or (position < max_count and len(run) >= MIN_LARGE_FIELD_SIZE)
        ]
        found = _extract_relations(matrix, relations, selected, candidates, has_rows)
        merged = merge_fields(*found, [])
    matrix, relations = found

    is_related = _find_related(merged.relations, len(group_index))
    is_in_matrix = has_rows & ~is_related
    rows = RowMatrix.from_csr(merged.matrix)
    fields = [
        Field.from_features(merged.matrix, rows, run[~is_related[run]], relations)
        for run in selected
        if is_in_matrix[run].any()
    ]
    composite_fields = [
        Field.from_features(merged.matrix, rows, levels, merged.relations, is_composite=True)
        for levels in merged.composite_levels
    ]
    is_assigned = np.zeros(len(group_index) + sum(map(len, merged.composite_levels)), bool)
    for field in fields + composite_fields:
        is_assigned[field.features] = True
        if field.relation is not None:
            is_assigned[field.relation.features] = True
    is_unassigned = ~is_assigned[: len(group_index)]
    return Design(
        matrix,
        relations,
        group_index,
        rows,
        merged.relations,
        fields,
        composite_fields,
        merged.merged_relations,
        _create_buffered_columns(matrix, np.flatnonzero(is_in_matrix & is_unassigned), runs),
        np.flatnonzero(~is_in_matrix & is_unassigned),
    )


def _select_small_fields(fields: list[np.ndarray], is_related: np.ndarray) -> list[np.ndarray]:
    """Return the small fields that no id determines. The first field keeps its pass, which draws the intercept."""
    return [
        features
        for features in fields[1:]
        if len(features) < MIN_LARGE_FIELD_SIZE and not is_related[features].any()
    ]


def _create_buffered_columns(
    matrix: sparse.csr_matrix, features: np.ndarray, runs: list[np.ndarray]
) -> BufferedColumns | None:
    if len(features) == 0:
        return None
    run_index = -1 - np.arange(matrix.shape[1])
    for index, run in enumerate(runs):
        run_index[run] = index
    continues_run = np.append(False, np.diff(run_index[features]) == 0)
    return BufferedColumns(features, get_csr_arrays(matrix[:, features].tocsc()), continues_run)


def _find_ids(relations: sparse.csr_matrix | None, feature_count: int) -> np.ndarray:
    """Return whether each feature determines others."""
    return np.zeros(feature_count, bool) if relations is None else np.diff(relations.indptr) > 0


def _find_related(relations: sparse.csr_matrix | None, feature_count: int) -> np.ndarray:
    """Return whether each feature is determined by others."""
    is_related = np.zeros(feature_count, bool)
    if relations is not None:
        is_related[relations.indices] = True
    return is_related


def _extract_relations(
    matrix: sparse.csr_matrix,
    relations: sparse.csr_matrix | None,
    ids: list[np.ndarray],
    fields: list[np.ndarray],
    has_rows: np.ndarray,
) -> tuple[sparse.csr_matrix, sparse.csr_matrix | None]:
    """Move what each of `ids` determines into `relations`. Each of `fields` moves whole or not at all."""
    feature_count = matrix.shape[1]
    is_in_matrix = has_rows.copy()
    for features in ids:
        if not is_in_matrix[features].any():
            continue
        is_id = _find_ids(relations, feature_count)
        candidate_index = np.where(is_in_matrix, np.arange(feature_count), -1)
        for other in fields:
            can_move = other is not features and not is_id[other].any()
            candidate_index[other] = np.where(is_in_matrix[other] & can_move, other[0], -1)
        if (extracted := extract_relation(matrix, features, candidate_index)) is not None:
            matrix, found = extracted
            relations = found if relations is None else relations + found
            is_in_matrix[found.indices] = False
    return matrix, relations
