"""Samples the blocks of new features from their conditional, given each posterior draw of everything else.

The draws are independent problems. Their rows and features are stacked into one block-diagonal design, on which
one chain runs only the moves that update the new features.
"""

import numpy as np
from scipy import sparse

from pgfm_pymc.design.column_statistics import find_disjoint_runs
from pgfm_pymc.design.fields import Field
from pgfm_pymc.design.linear_predictor import absorb_relations
from pgfm_pymc.design.partition import Design
from pgfm_pymc.design.row_matrix import RowMatrix
from pgfm_pymc.families import Family
from pgfm_pymc.families.base import NO_PARAMETER
from pgfm_pymc.families.observations import Observations
from pgfm_pymc.mcmc.adaptation import Adaptation, Regime
from pgfm_pymc.mcmc.chain import Chain
from pgfm_pymc.mcmc.schedule import INITIALIZATION_SWEEP_COUNT, MOVES, NEVER, RegimeSchedule, select_regime
from pgfm_pymc.mcmc.state import ChainState, FMParameters
from pgfm_pymc.mcmc.target import Target
from pgfm_pymc.numerics.simd import get_padded_rank
from pgfm_pymc.numerics.sparse import get_csr_arrays
from pgfm_pymc.spec.priors import Priors

# Newton proposals mix where the information ratio is low, and Polya-Gamma draws where the posterior is far from Normal.
BLOCK_MOVES = ("field_pass", "level_blocks", "metropolis_blocks")
SCHEDULE = dict.fromkeys(
    Regime, RegimeSchedule(0.0, 0.0, {name: NEVER for name in MOVES if name not in BLOCK_MOVES})
)

MAX_SEARCH_SWEEP_COUNT = 200
MIN_SEARCH_GAIN = 0.2  # in log-likelihood, for each draw
MIN_PROPOSAL_SCALE = 0.5  # a level whose scale is lower is still backtracking
INDEPENDENT_SWEEP_COUNT = 4  # if no two new blocks share a row
COUPLED_SWEEP_COUNT = 16


def sample_new_blocks(
    rng: np.random.Generator,
    family: Family,
    observations: Observations,
    matrix: sparse.csr_matrix,
    relations: sparse.csr_matrix | None,
    is_new: np.ndarray,
    group_index: np.ndarray,
    w0: np.ndarray,
    theta: np.ndarray,
    mu: np.ndarray,
    lam: np.ndarray,
    parameter: np.ndarray | None,
    sweeps: int | None = None,
) -> np.ndarray:
    """Return the blocks of the columns in `is_new`, as (draw, output, new feature, 1 + rank).

    `matrix` and `relations` have only the columns that the rows use; `is_new` and `group_index` have one value
    for each. `w0` is (draw, output), `theta` is (draw, output, column, 1 + rank) with the new columns at prior
    draws, `mu` and `lam` are (draw, output, group, 1 + rank), and `parameter` has a leading draw axis. `sweeps`
    follow the search for the bulk of the conditional.
    """
    draw_count, output_count, _, size = theta.shape
    row_count, new_count = matrix.shape[0], np.count_nonzero(is_new)
    new_columns, known_columns, blocks = _separate_columns(matrix, relations, is_new, theta)
    column_groups = np.append(group_index[is_new], np.zeros(known_columns.shape[1], np.int32))
    design = _stack_design(new_columns, known_columns, column_groups, draw_count, mu.shape[2])

    stacked = observations.select_rows(np.tile(np.arange(row_count), draw_count))
    intercepts = np.repeat(w0 if family.has_class_outputs else w0[:, 0], row_count, axis=0)
    stacked = stacked._replace(offset=stacked.add_offset(intercepts))
    # The hyperparameters are never updated, so these priors only state the range of the variances.
    priors = Priors(mu_w0=0.0, lambda_w0=1.0, beta_w=float(1 / lam.min()), beta_v=float(1 / lam.max()))
    target = Target(design, priors, size - 1, family, stacked)
    outputs = [
        FMParameters(
            0.0, *(np.array(array[:, index]).reshape(-1, array.shape[-1]) for array in (blocks, mu, lam))
        )
        for index in range(output_count)
    ]
    state = ChainState(
        np.random.Generator(np.random.SFC64(rng.integers(2**63, size=4))),
        outputs,
        NO_PARAMETER if parameter is None else np.repeat(parameter, row_count, axis=0),
        [Adaptation(select_regime(target)) for _ in outputs],
        factor_order=np.empty((output_count, 0), int),
        factor_signs=np.empty((output_count, 0)),
    )

    chain = Chain(target, state, schedule=SCHEDULE)
    if design.fields:
        _search_bulk(chain, draw_count)
        is_coupled = output_count > 1 or new_columns.getnnz(axis=1).max() > 1
        for _ in range(sweeps or (COUPLED_SWEEP_COUNT if is_coupled else INDEPENDENT_SWEEP_COUNT)):
            chain.sweep(tuning=False)
    by_output = [
        parameters.theta.reshape(draw_count, -1, blocks.shape[-1]) for parameters in chain.state.outputs
    ]
    return np.stack([values[:, :new_count, :size] for values in by_output], axis=1)


def _separate_columns(
    matrix: sparse.csr_matrix, relations: sparse.csr_matrix | None, is_new: np.ndarray, theta: np.ndarray
) -> tuple[sparse.csr_matrix, sparse.csr_matrix, np.ndarray]:
    """Return the expanded new columns, known columns without relations, and the padded blocks of both.

    A known column stands for a known feature together with the known features that it determines. A new level has
    one too, for the latter alone.
    """
    size = theta.shape[-1]
    known_blocks = np.zeros((*theta.shape[:-1], 1 + get_padded_rank(size - 1)))
    known_blocks[..., :size] = theta
    new_blocks = known_blocks[:, :, is_new]
    known_blocks[:, :, is_new] = 0.0
    new_columns, is_kept = matrix[:, is_new], ~is_new
    if relations is not None:
        new_columns += matrix @ relations[:, is_new]
        is_kept = is_kept | (np.diff(relations.indptr) > 0)
        relation_arrays = get_csr_arrays(relations)
        for blocks in known_blocks.reshape(-1, *known_blocks.shape[2:]):
            absorb_relations(relation_arrays, blocks)
    is_kept &= matrix.getnnz(axis=0) > 0
    blocks = np.concatenate([new_blocks, known_blocks[:, :, is_kept]], axis=2)
    return new_columns.sorted_indices(), matrix[:, is_kept], blocks


def _stack_design(
    new_columns: sparse.csr_matrix,
    known_columns: sparse.csr_matrix,
    group_index: np.ndarray,
    draw_count: int,
    group_count: int,
) -> Design:
    """Return the block-diagonal design, with its own groups for each draw and only the new columns as fields."""
    single = sparse.hstack([new_columns, known_columns], format="csr")
    row_count, column_count = single.shape
    draw_index = np.arange(draw_count)[:, None]
    indptr = np.append(0, draw_index * single.nnz + single.indptr[1:])
    matrix = sparse.csr_matrix(
        (np.tile(single.data, draw_count), (draw_index * column_count + single.indices).ravel(), indptr),
        (draw_count * row_count, draw_count * column_count),
    )
    rows = RowMatrix.from_csr(matrix)
    runs, _ = find_disjoint_runs(
        get_csr_arrays(new_columns), group_index[: new_columns.shape[1]], require_binary=False
    )
    is_binary = bool(np.all(new_columns.data == 1))
    fields = [
        Field.from_features(matrix, rows, (draw_index * column_count + run).ravel(), is_binary=is_binary)
        for run in runs
    ]
    stacked_groups = (draw_index * group_count + group_index).ravel().astype(np.int32)
    return Design(matrix, None, stacked_groups, rows, None, fields, [], [], None, np.empty(0, np.int64))


def _search_bulk(chain: Chain, draw_count: int) -> None:
    """Repeat the chain's first sweep until no level backtracks and the log-likelihood has stopped rising."""
    state = chain.state
    log_likelihood = -np.inf
    for _ in range(MAX_SEARCH_SWEEP_COUNT):
        state.sweep_count = 0
        chain.sweep(tuning=False)
        previous, log_likelihood = log_likelihood, chain.compute_log_likelihood()
        scales = np.array([adaptation.proposal_scales for adaptation in state.adaptations])
        is_backtracking = scales.reshape(len(scales), draw_count, -1).mean(axis=1).min() < MIN_PROPOSAL_SCALE
        if not is_backtracking and log_likelihood - previous < MIN_SEARCH_GAIN * draw_count:
            break
    state.sweep_count = INITIALIZATION_SWEEP_COUNT
