"""The posterior that a chain samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pgfm_pymc.design.fields import Field
from pgfm_pymc.design.partition import Design
from pgfm_pymc.design.structure import analyze_design
from pgfm_pymc.families import Family
from pgfm_pymc.families.base import NO_PARAMETER, GammaPrior, count_rows_by_class
from pgfm_pymc.families.observations import Observations
from pgfm_pymc.mcmc.hyperprior import Hyperprior
from pgfm_pymc.spec.priors import Priors
from pgfm_pymc.spec.problem import Problem

# Single precision rounds the FM's terms to 6e-8 of their size. These bounds on the information, in units of that
# size, keep the rounding near a hundredth of the posterior's width or below. A block's information limits the error
# of its normal equations relative to the prior, which matters in directions that the data do not constrain.
MAX_SINGLE_PRECISION_BLOCK_INFORMATION = 5e4
MAX_SINGLE_PRECISION_TOTAL_INFORMATION = 1e9
MAX_SINGLE_PRECISION_MAGNITUDE = 100.0  # of an entry of X
SINGLE_PRECISION_VARIANCE_RANGE = (1e-12, 1e12)  # of the prior's rates, against overflow
MIN_SINGLE_PRECISION_ENTRY_COUNT = 8192  # below this it saves nothing


@dataclass(frozen=True)
class Target:
    """Read-only, so that chains can share one. The chain learns the family's parameter if it has a prior."""

    design: Design
    priors: Priors  # with their defaults resolved
    rank: int
    family: Family
    observations: Observations
    parameter_prior: GammaPrior | None = None

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Analyze the problem's design."""
        features = problem.features
        design = analyze_design(
            features.matrix, features.relations, features.encoder.group_index, problem.family.is_conjugate
        )
        return cls(
            design,
            features.priors,
            features.rank,
            problem.family,
            problem.observations,
            problem.parameter_prior,
        )

    @property
    def output_count(self) -> int:
        """The number of FMs."""
        return self.family.count_outputs(self.observations.class_count)

    @cached_property
    def hyperprior(self) -> Hyperprior:
        """The priors in the layout of a block."""
        return Hyperprior.from_priors(self.priors, self.rank)

    @cached_property
    def chunks(self) -> list[slice]:
        """The chunks of rows on which the likelihood can be evaluated."""
        return self.design.chunks if self.family.supports_row_subsets else [slice(0, self.design.row_count)]

    @cached_property
    def sorted_responses(self) -> list[np.ndarray]:
        """For each field, y in the order of its sorted rows."""
        return self._sort_responses(self.design.fields)

    @cached_property
    def composite_responses(self) -> list[np.ndarray]:
        """For each composite field, y in the order of its sorted rows."""
        return self._sort_responses(self.design.composite_fields)

    def _sort_responses(self, fields: list[Field]) -> list[np.ndarray]:
        """Class indices take one byte each."""
        y = self.observations.y
        if self.observations.class_count:
            y = y.astype(np.uint8)
        return [y[field.row_index] for field in fields]

    @cached_property
    def rows_by_class(self) -> np.ndarray:
        """The indices that sort the rows by y."""
        return np.argsort(self.observations.y, kind="stable")

    @cached_property
    def class_starts(self) -> list[int]:
        """Each class's first position in `rows_by_class`, and then the number of rows."""
        counts = count_rows_by_class(self.observations._replace(weights=None))
        return np.cumulative_sum(counts, include_initial=True).tolist()

    @cached_property
    def class_weights(self) -> np.ndarray:
        """The total weight of each class."""
        return count_rows_by_class(self.observations)

    @cached_property
    def _aggregated_observations(self) -> Observations:
        return self.family.aggregate_observations(self.observations)

    @cached_property
    def _parameter_free_log_constant(self) -> float:
        return float(np.sum(self.family.compute_log_constant(self.observations, NO_PARAMETER)))

    def sum_log_constant(self, parameter: np.ndarray) -> float:
        """Return the terms of the log-likelihood that are constant in eta."""
        if self.family.parameter_name is None:
            return self._parameter_free_log_constant
        has_row_parameter = self.family.has_row_parameter(parameter)
        observations = self.observations if has_row_parameter else self._aggregated_observations
        return float(np.sum(self.family.compute_log_constant(observations, parameter)))

    @cached_property
    def _information_bound(self) -> float:
        """Infinite if single precision is of no use, or if values could leave its range."""
        design, beta = self.design, self.hyperprior.beta
        min_variance, max_variance = SINGLE_PRECISION_VARIANCE_RANGE
        is_in_range = min_variance <= beta.min() and beta.max() <= max_variance
        if design.matrix.nnz < MIN_SINGLE_PRECISION_ENTRY_COUNT or not is_in_range:
            return np.inf
        if design.max_magnitude > MAX_SINGLE_PRECISION_MAGNITUDE:
            return np.inf
        return self.family.compute_information_bound(self.observations)

    @cached_property
    def _max_weight(self) -> float:
        return 1.0 if self.observations.weights is None else float(self.observations.weights.max())

    def get_single_precision_row_limit(self, parameter: np.ndarray) -> int:
        """Return the most rows that a block may have for its pass to use single precision, or zero for no pass."""
        information = self._max_weight * self.family.adjust_information_bound(
            self._information_bound, parameter
        )
        if not 0 < information * self.design.row_count <= MAX_SINGLE_PRECISION_TOTAL_INFORMATION:
            return 0
        return int(MAX_SINGLE_PRECISION_BLOCK_INFORMATION / information)
