"""What a move reads and changes: a chain's state, and one output's likelihood given everything else."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgfm_pymc.design.fields import Field
from pgfm_pymc.design.linear_predictor import absorb_relations, compute_eta
from pgfm_pymc.design.normal_equations import Coefficients
from pgfm_pymc.design.row_matrix import RowMatrix
from pgfm_pymc.families.likelihoods import RowLikelihood
from pgfm_pymc.families.observations import Observations, RowIndex
from pgfm_pymc.mcmc.adaptation import Adaptation, Regime
from pgfm_pymc.mcmc.state import ChainState, FMParameters
from pgfm_pymc.mcmc.target import Target
from pgfm_pymc.utils.threads import ThreadPool


class SweepPlan(NamedTuple):
    """The settings of one sweep of one output."""

    move_names: frozenset[str]
    relaxation: float = 0.0  # of the Gaussian block draws (Adler 1981); negative values over-relax
    trajectory_length: float = 0.0  # of the Hamiltonian move
    is_initialization: bool = False  # the first sweeps only look for the bulk of the posterior


@dataclass
class SweepInfo:
    """The statistics of one sweep."""

    regime: Regime
    moves: list[str]  # the names of the moves that ran
    acceptance: float = np.nan  # of the last Hamiltonian or Metropolis block move, if there was one
    step_size: float = np.nan  # of the Hamiltonian move, if there was one
    diverged: bool = False


class FieldSystems(NamedTuple):
    """The normal equations of a field's levels, given omega. The field's moves keep them current."""

    field: Field
    systems: np.ndarray


def compute_rows_eta(
    coefficients: Coefficients, matrix: RowMatrix, rows: slice | None = None, eta: np.ndarray | None = None
) -> np.ndarray:
    """Return the FM's output for all rows of `matrix` or for consecutive `rows`, in `eta` if that is given."""
    rows = rows or slice(0, matrix.row_count)
    if eta is None:
        eta = np.empty(rows.stop - rows.start)
    no_q = np.empty((0, 0), coefficients.absorbed.dtype)
    compute_eta(matrix.get_chunk(rows), coefficients.w0, coefficients.absorbed, eta, no_q)
    return eta


class MoveContext:
    """The working set of a chain. `observations.offset` is that of the current output."""

    def __init__(self, target: Target, state: ChainState, threads: ThreadPool) -> None:
        self.target = target
        self.state = state
        self.threads = threads
        self.observations: Observations = target.observations
        self.output_index = 0
        self.tuning = False
        self.plan = SweepPlan(frozenset())
        self.info = SweepInfo(state.adaptations[0].regime, [])
        self.field_systems: FieldSystems | None = None
        self._etas: dict[int, np.ndarray] = {}

    @property
    def parameters(self) -> FMParameters:
        """The current output's FM."""
        return self.state.outputs[self.output_index]

    @property
    def adaptation(self) -> Adaptation:
        """The current output's adapted settings."""
        return self.state.adaptations[self.output_index]

    def get_field_systems(self) -> FieldSystems:
        """Return the systems of the field that `FieldPass` is visiting."""
        assert self.field_systems is not None
        return self.field_systems

    def get_coefficients(self, w0: float, theta: np.ndarray, block_row_count: int = 1) -> Coefficients:
        """Prepare an FM for a pass that sums up to `block_row_count` rows for a block. It may share `theta`."""
        design = self.target.design
        relations = design.relation_arrays
        if design.composite_fields:
            theta = np.vstack([theta, np.zeros((design.composite_level_count, theta.shape[1]))])
        dtype = np.float32 if block_row_count <= self.state.single_precision_row_limit else np.float64
        absorbed = theta.astype(dtype, copy=relations is not None)
        if relations is not None:
            absorb_relations(relations, absorbed)
        return Coefficients(w0, theta, absorbed, self.target.rank)

    def create_likelihood(self, rows: RowIndex = slice(None), y: np.ndarray | None = None) -> RowLikelihood:
        """Return the current output's likelihood for `rows`. Passing their `y` avoids gathering it."""
        family = self.target.family
        parameter = family.select_parameter(self.state.parameter, rows)
        return family.create_likelihood(self.observations.select_rows(rows, y), parameter, self.output_index)

    def compute_all_eta(self, coefficients: Coefficients) -> np.ndarray:
        """Return the FM's output for all rows."""
        design = self.target.design
        eta = np.empty(design.row_count)
        self.threads.map(
            lambda rows: compute_rows_eta(coefficients, design.rows, rows, eta[rows]), design.chunks
        )
        return eta

    def get_eta(self, output_index: int | None = None) -> np.ndarray:
        """Return an output of the current state for all rows, without the offset. The result must not be modified."""
        index = self.output_index if output_index is None else output_index
        if index not in self._etas:
            parameters = self.state.outputs[index]
            self._etas[index] = self.compute_all_eta(self.get_coefficients(parameters.w0, parameters.theta))
        return self._etas[index]

    def invalidate_eta(self, all_outputs: bool = False) -> None:
        """Discard what `get_eta` has cached for the current output, or for all."""
        if all_outputs:
            self._etas.clear()
        else:
            self._etas.pop(self.output_index, None)

    def sum_log_density(self, coefficients: Coefficients | None = None) -> float:
        """Return the current output's log-likelihood without its constants, by default at the current state."""
        eta = self._etas.get(self.output_index) if coefficients is None else None
        if coefficients is None and eta is None:
            coefficients = self.get_coefficients(self.parameters.w0, self.parameters.theta)

        def sum_chunk(rows: slice) -> float:
            if coefficients is not None:
                return self.create_likelihood(rows).sum_log_density(
                    compute_rows_eta(coefficients, self.target.design.rows, rows)
                )
            assert eta is not None
            return self.create_likelihood(rows).sum_log_density(eta[rows])

        return sum(self.threads.map(sum_chunk, self.target.chunks))

    def sample_seeds(self, count: int) -> list[int]:
        """Return a seed for each of `count` tasks, so that their draws do not depend on the threads."""
        return (self.state.rng.bit_generator.random_raw(count) >> 2).tolist()
