"""Evaluates a `TermStructure`: the data, the fixed values, and what depends on other samplers' variables."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from scipy.sparse import csr_matrix

from pgfm_pymc.backend import graph_patterns as patterns
from pgfm_pymc.backend.op import UNSEEN_KEYS
from pgfm_pymc.backend.row_density import RowDensity
from pgfm_pymc.backend.structure import CustomLikelihood, TermStructure
from pgfm_pymc.backend.unseen_levels import UNSEEN_LEVELS_MESSAGE
from pgfm_pymc.design.structure import Design, analyze_design
from pgfm_pymc.encoding.encoded_rows import check_magnitude
from pgfm_pymc.families.base import GammaPrior
from pgfm_pymc.families.custom import CustomFamily
from pgfm_pymc.families.observations import Observations
from pgfm_pymc.mcmc.target import Target
from pgfm_pymc.spec import schema
from pgfm_pymc.spec.priors import HYPERPARAMETERS, Priors
from pgfm_pymc.utils.validation import broadcast_float_vector, check_rows, check_sample_weight

type Point = Mapping[str, np.ndarray]


class PointFunction:
    """Compiles named expressions of the model's value variables into a function of a point."""

    def __init__(
        self, model: pm.Model, expressions: Mapping[str, TensorVariable], compile_kwargs: Mapping[str, object]
    ) -> None:
        graph = set(ancestors(expressions.values()))
        inputs = [variable for variable in model.value_vars if variable in graph]
        self._names = list(expressions)
        self._keys = [variable.name for variable in inputs]
        self._function = model.compile_fn(
            list(expressions.values()),
            inputs=inputs,
            point_fn=False,
            on_unused_input="ignore",
            **compile_kwargs,
        )

    def __call__(self, point: Point) -> dict[str, np.ndarray]:
        return dict(zip(self._names, self._function(*(point[key] for key in self._keys))))


class TermReader:
    """Reads no data in advance, so that each chain sees what `pm.set_data` last set.

    The *external values* are the "offset", the family's "parameter" unless the chain samples it, and the arguments
    of a custom likelihood's `density`.
    """

    def __init__(
        self, model: pm.Model, structure: TermStructure, compile_kwargs: Mapping[str, object]
    ) -> None:
        self.model = model
        self.structure = structure
        self._compile_kwargs = compile_kwargs
        self._design_cache: tuple[list[np.ndarray], Design] | None = None
        likelihood = structure.likelihood
        self.density: RowDensity | None = None
        expressions = {"offset": likelihood.offset}
        if isinstance(likelihood, CustomLikelihood):
            self.density = RowDensity(model, likelihood, compile_kwargs)
        elif likelihood.family.parameter_name not in structure.sampled:
            expressions["parameter"] = likelihood.parameter
        self._expressions = {
            name: model.replace_rvs_by_values([expression])[0]
            for name, expression in expressions.items()
            if expression is not None
        }
        if self.density is not None:
            self._expressions |= self.density.arguments

        value_variables = set(model.value_vars)
        self._varying = {
            name: expression
            for name, expression in self._expressions.items()
            if not value_variables.isdisjoint(ancestors([expression]))
        }
        self._evaluate_varying = (
            PointFunction(model, self._varying, compile_kwargs) if self._varying else None
        )
        self._movable_values = [model.rvs_to_values[rv] for rv in self._find_movable_variables()]
        self.movable_keys = [value.name for value in self._movable_values]

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_design_cache": None}

    @property
    def has_varying_values(self) -> bool:
        """Whether any external value depends on a variable that another sampler changes."""
        return bool(self._varying)

    def evaluate_varying_values(self, point: Point) -> dict[str, np.ndarray]:
        """Return the external values that depend on `point`."""
        return {} if self._evaluate_varying is None else self._evaluate_varying(point)

    def evaluate_external_values(self, point: Point) -> dict[str, np.ndarray]:
        """Return all external values."""
        constants = {
            name: patterns.evaluate_constant(expression)
            for name, expression in self._expressions.items()
            if name not in self._varying
        }
        return constants | self.evaluate_varying_values(point)

    def _find_movable_variables(self) -> list[TensorVariable]:
        """Return the continuous variables in the offset that are not arguments of a custom likelihood.

        Those of other packages are excluded: BART's sampler, for one, keeps state outside the point.
        """
        if "offset" not in self._varying:
            return []
        offset_parents = patterns.find_parents(self.model, [self._varying["offset"]])
        arguments = [] if self.density is None else self.density.arguments.values()
        candidates = offset_parents - patterns.find_parents(self.model, arguments)
        return [
            rv
            for rv in sorted(self.model.free_RVs, key=lambda rv: rv.name)  # cloning changes their order
            if self.model.rvs_to_values[rv] in candidates
            and rv.dtype.startswith("float")
            and type(rv.owner.op).__module__.startswith(("pymc.", "pytensor."))
            and rv not in self.structure.likelihood.factors
        ]

    @cached_property
    def evaluate_joint_terms(self) -> PointFunction:
        """The varying "offset" and "parameter", and the "log_density" of the movable variables' other factors."""
        excluded = {*self.structure.sampled.values(), *self.structure.likelihood.factors}
        factors = [
            factor for factor in self.model.basic_RVs + self.model.potentials if factor not in excluded
        ]
        # A factor can also depend on a movable variable through the transform of another variable.
        terms = [
            term.sum()
            for term in self.model.logp(factors, sum=False)
            if not patterns.find_parents(self.model, [term]).isdisjoint(self._movable_values)
        ]
        expressions = {"log_density": pt.add(*terms), "offset": self._varying["offset"]}
        if "parameter" in self._varying:
            expressions["parameter"] = self._varying["parameter"]
        return PointFunction(self.model, expressions, self._compile_kwargs)

    def read_matrix(self, names: tuple[str, ...] = schema.X_NAMES) -> csr_matrix:
        """Return X, or the relations, from the data variables with the unprefixed `names`."""
        data, indices, indptr = (patterns.evaluate_constant(self.structure.inputs[name]) for name in names)
        try:
            matrix = csr_matrix(
                (data, indices, indptr), (len(indptr) - 1, len(self.structure.spec.group_index))
            )
            matrix.check_format()
            if not matrix.has_canonical_format or matrix.shape[0] == 0:
                raise ValueError("there are no rows, or indices are unsorted or repeated")
        except ValueError as error:
            raise ValueError(
                f"{', '.join(names)} are not a valid CSR matrix: {error}. Set them with pm.set_data(fm_data(X, y))."
            ) from None
        check_magnitude(matrix)
        return matrix

    def read_target(self, external_values: Mapping[str, np.ndarray], point: Point) -> Target:
        """Return the posterior of the FM given `external_values`. Of `point`, only the shapes matter."""
        design = self._read_design()
        likelihood = self.structure.likelihood
        values = {
            name: point[self.model.rvs_to_values[rv].name] for name, rv in self.structure.sampled.items()
        }
        rank = values["V"].shape[-1] if "V" in values else 0
        offset = external_values.get("offset")
        if offset is not None:
            offset = check_offset_values(offset, (design.row_count, *np.shape(values["w0"])))
        if isinstance(likelihood, CustomLikelihood):
            assert self.density is not None
            observations = Observations(np.zeros(design.row_count), offset=offset)
            for factor in likelihood.factors:
                if factor in self.model.observed_RVs:
                    self._read_response(factor)
            return Target(design, self._read_priors(), rank, CustomFamily(self.density), observations)

        family = likelihood.family
        y = self._read_response(likelihood.observed)
        if y.shape != (design.row_count,):
            raise ValueError(
                f"X has {design.row_count} rows, but the observed {likelihood.observed.name!r} has shape {y.shape}. "
                "To fit other rows, set them with their response: pm.set_data(fm_data(X, y))."
            )
        parameter = external_values.get("parameter")
        parameter_prior = None
        if family.parameter_name in values:
            parameter = values[family.parameter_name]
            shape, scale = map(patterns.evaluate_constant, patterns.get_parameters(likelihood.parameter))
            parameter_prior = GammaPrior(np.squeeze(shape)[()], 1 / np.squeeze(scale))
        trials = None
        weights = None
        if likelihood.trials is not None:
            trials = broadcast_float_vector("trials", patterns.evaluate_constant(likelihood.trials), len(y))
        if likelihood.weights is not None:
            weights = check_sample_weight(patterns.evaluate_constant(likelihood.weights), len(y))
        observations = Observations(y, family.count_classes(values["w0"], parameter), trials, offset, weights)
        family.check_observations(observations)
        return Target(design, self._read_priors(), rank, family, observations, parameter_prior)

    def _read_response(self, observed: TensorVariable) -> np.ndarray:
        data = patterns.strip_cast(self.model.rvs_to_values[observed])
        y = np.array(patterns.evaluate_constant(data), np.float64)
        if observed.dtype.startswith("int"):  # PyMC would truncate it
            check_rows(y.ravel() == np.floor(y.ravel()), y.ravel(), f"{observed.name} must hold integers")
        return y

    def _read_design(self) -> Design:
        """Analyze X, unless the previous chain saw the same arrays. `pm.set_data` replaces them."""
        inputs = self.structure.inputs
        if len(patterns.evaluate_constant(inputs[UNSEEN_KEYS])):
            raise ValueError(UNSEEN_LEVELS_MESSAGE)
        names = [name for name in (*schema.X_NAMES, *schema.RELATION_NAMES) if name in inputs]
        arrays = [patterns.evaluate_constant(inputs[name]) for name in names]
        if self._design_cache is not None:
            cached_arrays, design = self._design_cache
            if all(array is cached for array, cached in zip(arrays, cached_arrays)):
                return design
        relations = self.read_matrix(schema.RELATION_NAMES) if schema.RELATION_NAMES[0] in inputs else None
        likelihood = self.structure.likelihood
        is_conjugate = not isinstance(likelihood, CustomLikelihood) and likelihood.family.is_conjugate
        design = analyze_design(self.read_matrix(), relations, self.structure.spec.group_index, is_conjugate)
        self._design_cache = (arrays, design)
        return design

    def _read_priors(self) -> Priors:
        fixed_values = {
            name: patterns.evaluate_constant(self.structure.inputs[name])
            for name in HYPERPARAMETERS
            if name in self.structure.inputs and name not in self.structure.sampled
        }
        return replace(self.structure.spec.priors, **fixed_values)  # type: ignore[arg-type]


def broadcast_offset(offset: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Broadcast the sum of the other terms to the `shape` of the FM's output."""
    if any(size not in (1, expected) for size, expected in zip(reversed(offset.shape), reversed(shape))):
        raise ValueError(
            f"The FM's output has shape {shape}, but the terms added to it have shape {offset.shape}."
        )
    return np.broadcast_to(offset, shape)


def check_offset_values(offset: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `offset` as a new float64 array of `shape`, after checking that it is finite."""
    offset = np.array(broadcast_offset(offset, shape), np.float64, order="C")
    row_sums = offset if offset.ndim == 1 else offset.sum(axis=1)
    check_rows(np.isfinite(row_sums), row_sums, "The terms added to the FM must be finite")
    return offset
