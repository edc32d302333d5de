"""Two labels: y ~ Bernoulli(sigmoid(eta))."""

from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike

from pgfm_pymc.encoding.labels import encode_labels
from pgfm_pymc.families import base
from pgfm_pymc.families.likelihoods import (
    LogisticFactor,
    LogisticLikelihood,
    RowLikelihood,
)
from pgfm_pymc.families.observations import Observations
from pgfm_pymc.numerics.special import compute_sigmoid


class Bernoulli(base.Family):
    """The greater label is the positive class."""

    name = "bernoulli"

    @override
    def encode_response(self, y: ArrayLike, row_count: int) -> tuple[np.ndarray, list[Any]]:
        index, classes = encode_labels(y, row_count)
        base.check_discrete_labels(self.name, classes)
        if len(classes) > 2:
            raise ValueError(
                "Only binary classification is supported. With family='bernoulli', y cannot have "
                f"{len(classes)} labels, such as {classes[:5]}. Use family='categorical' for classes, "
                "'ordinal' for ranked levels, 'negative_binomial' for counts or 'normal' for numbers."
            )
        return index, classes

    @override
    def check_observations(self, observations: Observations) -> None:
        base.check_counts("y", observations.y, maximum=1)

    @override
    def fit_intercept_only(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        successes = observations.apply_weights(observations.y).sum()
        return base.compute_log_odds(successes, observations.apply_weights(1.0).sum()), base.NO_PARAMETER

    @override
    def create_likelihood(
        self, observations: Observations, parameter: np.ndarray, output_index: int = 0
    ) -> RowLikelihood:
        factor = LogisticFactor(observations.y, offset=observations.offset)
        return LogisticLikelihood(observations.weights, factor)

    @override
    def compute_mean(self, eta: np.ndarray, parameter: np.ndarray | None) -> np.ndarray:
        return compute_sigmoid(eta)

    @override
    def sample_response(
        self,
        rng: np.random.Generator,
        eta: np.ndarray,
        parameter: np.ndarray | None,
        trials: np.ndarray | None = None,
    ) -> np.ndarray:
        return (rng.random(eta.shape) < compute_sigmoid(eta)).astype(np.int64)  # rng.binomial is slower
