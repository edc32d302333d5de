"""The moves of a sweep, in order, and the table that says how often each runs.

After tuning, a sweep's plan depends on nothing but its number.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pgfm_pymc.mcmc.adaptation import Regime
from pgfm_pymc.mcmc.context import MoveContext, SweepPlan, compute_rows_eta
from pgfm_pymc.mcmc.moves.base import Move
from pgfm_pymc.mcmc.moves.buffered_blocks import BufferedBlocks
from pgfm_pymc.mcmc.moves.class_translation import ClassTranslation
from pgfm_pymc.mcmc.moves.collapsed_scales import CollapsedScales
from pgfm_pymc.mcmc.moves.composite_blocks import CompositeBlocks
from pgfm_pymc.mcmc.moves.factor_rescaling import FactorRescaling
from pgfm_pymc.mcmc.moves.factor_translation import FactorTranslation
from pgfm_pymc.mcmc.moves.family_parameters import Cutpoints, Dispersion, NoisePrecision
from pgfm_pymc.mcmc.moves.field_pass import FieldPass
from pgfm_pymc.mcmc.moves.global_rescaling import GlobalRescaling
from pgfm_pymc.mcmc.moves.hamiltonian import Hamiltonian
from pgfm_pymc.mcmc.moves.hyperparameters import Hyperparameters
from pgfm_pymc.mcmc.moves.intercept import FieldIntercept
from pgfm_pymc.mcmc.moves.level_blocks import LevelBlocks
from pgfm_pymc.mcmc.moves.metropolis_blocks import MetropolisBlocks
from pgfm_pymc.mcmc.moves.prior_blocks import PriorBlocks
from pgfm_pymc.mcmc.moves.relabeling import Relabeling
from pgfm_pymc.mcmc.moves.relation_blocks import RelationBlocks
from pgfm_pymc.mcmc.moves.relation_shift import RelationShift
from pgfm_pymc.mcmc.moves.weight_translation import WeightTranslation
from pgfm_pymc.mcmc.target import Target

# A sweep applies OUTPUT_MOVES to each output in turn, and then JOINT_MOVES.
FIELD_MOVES = (FieldIntercept(), CollapsedScales(), LevelBlocks(), RelationBlocks())
OUTPUT_MOVES = (
    Hamiltonian(),
    GlobalRescaling(),
    FieldPass(FIELD_MOVES),
    CompositeBlocks(),
    BufferedBlocks(),
    MetropolisBlocks(),
    PriorBlocks(),
    RelationShift(),
    Hyperparameters(),
    FactorTranslation(),
    WeightTranslation(),
    FactorRescaling(),
)
JOINT_MOVES = (NoisePrecision(), Dispersion(), Cutpoints(), ClassTranslation(), Relabeling())
MOVES: dict[str, Move] = {move.name: move for move in (*FIELD_MOVES, *OUTPUT_MOVES, *JOINT_MOVES)}

# On small designs, Python's overhead dominates, so the optional moves cost relatively little.
SMALL_DESIGN_MAX_NNZ = 50_000
SMALL_DESIGN_MAX_ROW_COUNT = 3000
MIN_HMC_BUFFERED_FEATURE_COUNT = 32  # in Regime.SMALL, the move serves only the precisions of such features
LOW_INFORMATION_RATIO = 0.5
REGIME_ADAPTATION_PERIOD = 4  # in sweeps
INITIALIZATION_SWEEP_COUNT = 4  # over-relaxation and long trajectories overshoot from a poor start
INITIAL_HMC_TRANSITION_COUNT = 6  # during tuning these run in every sweep, to find a step size early
FIRST_GLOBAL_RESCALING_SWEEP = 40  # earlier, it can inflate a poor fit, which then recovers slowly
NEVER = 0


class RegimeSchedule(NamedTuple):
    """The settings of one regime. A move runs in every sweep unless `periods` names it."""

    relaxation: float
    trajectory_length: float
    periods: Mapping[str, int]


type Schedule = Mapping[Regime, RegimeSchedule]

_CONJUGATE = {"metropolis_blocks": NEVER, "global_rescaling": NEVER}
_LARGE = _CONJUGATE | {
    "collapsed_scales": 2,
    "factor_translation": 2,
    "factor_rescaling": 2,
    "cutpoints": 3,
    "dispersion": 2,
}
_SMALL = _CONJUGATE | {"hamiltonian": 12, "factor_translation": 2, "factor_rescaling": 2}
SCHEDULE: Schedule = {
    Regime.LARGE: RegimeSchedule(-0.9, 0.0, _LARGE | {"hamiltonian": NEVER}),
    Regime.LARGE_LOW_INFORMATION: RegimeSchedule(-0.9, 6.0, _LARGE | {"hamiltonian": 6}),
    Regime.SMALL: RegimeSchedule(-0.5, 2.5, _SMALL),
    Regime.SMALL_LOW_INFORMATION: RegimeSchedule(-0.8, 6.0, _SMALL | {"global_rescaling": 1}),
    Regime.NONCONJUGATE: RegimeSchedule(0.0, 2.5, {"hamiltonian": 4, "global_rescaling": NEVER}),
}
INITIALIZATION_SKIPS = frozenset({"hamiltonian", "collapsed_scales"})


def get_applicable_moves(target: Target, schedule: Schedule) -> frozenset[str]:
    """Return the names of the moves that apply to `target`, among those that `schedule` ever runs."""
    scheduled = (name for name in MOVES if any(row.periods.get(name) != NEVER for row in schedule.values()))
    return frozenset(name for name in scheduled if MOVES[name].is_applicable(target))


def select_regime(target: Target, has_low_information: bool = False) -> Regime:
    """Return the regime of `target`."""
    if not target.family.is_conjugate:
        return Regime.NONCONJUGATE
    design = target.design
    if design.matrix.nnz <= SMALL_DESIGN_MAX_NNZ and design.row_count <= SMALL_DESIGN_MAX_ROW_COUNT:
        return Regime.SMALL_LOW_INFORMATION if has_low_information else Regime.SMALL
    return Regime.LARGE_LOW_INFORMATION if has_low_information else Regime.LARGE


def adapt_regime(context: MoveContext) -> None:
    """Select the current output's regime from its information ratio on a sample of the rows."""
    target = context.target
    if not target.family.is_conjugate:
        return
    row_index, rows = target.design.sample_rows
    coefficients = context.get_coefficients(context.parameters.w0, context.parameters.theta)
    eta = compute_rows_eta(coefficients, rows)
    likelihood = context.create_likelihood(row_index)
    threshold = LOW_INFORMATION_RATIO * likelihood.compute_mean_omega(eta).sum()
    context.adaptation.regime = select_regime(target, likelihood.compute_information(eta).sum() < threshold)


def _has_many_buffered_features(target: Target) -> bool:
    buffered = target.design.buffered
    return buffered is not None and len(buffered.features) >= MIN_HMC_BUFFERED_FEATURE_COUNT


def plan_sweep(schedule: Schedule, applicable: frozenset[str], context: MoveContext) -> SweepPlan:
    """Return the plan of the current output's next sweep."""
    relaxation, trajectory_length, periods = schedule[context.adaptation.regime]
    sweep = context.state.sweep_count
    skipped = {name for name, period in periods.items() if period == NEVER or sweep % period}
    if sweep < FIRST_GLOBAL_RESCALING_SWEEP:
        skipped.add("global_rescaling")
    if sweep < INITIALIZATION_SWEEP_COUNT:
        return SweepPlan(applicable - skipped - INITIALIZATION_SKIPS, is_initialization=True)
    if context.tuning and context.adaptation.regime == Regime.LARGE_LOW_INFORMATION:
        relaxation = 0.0  # on nearly separable data, over-relaxation prolongs the initial transient
    if context.adaptation.regime == Regime.SMALL and not _has_many_buffered_features(context.target):
        skipped.add("hamiltonian")
    elif periods.get("hamiltonian") != NEVER:
        needs_step_size = (
            context.tuning and context.adaptation.transition_count < INITIAL_HMC_TRANSITION_COUNT
        )
        # Without conjugate updates, only this move reaches the features outside fields.
        is_only_update = not context.target.family.is_conjugate and not context.target.design.has_only_fields
        if needs_step_size or is_only_update:
            skipped.discard("hamiltonian")
    return SweepPlan(applicable - skipped, relaxation, trajectory_length)
