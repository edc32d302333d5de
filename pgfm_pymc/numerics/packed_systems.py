"""Small symmetric linear systems [A | b], stored and solved eight at a time, one in each SIMD lane.

A batch of eight systems takes `count_entries(size)` consecutive rows of a (row, lane) array. They hold the upper
triangle of A row by row, each row followed by its entry of b, which is addressed as column `size`.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from pgfm_pymc.numerics.jit import inlined
from pgfm_pymc.numerics.simd import LANES, load, store


def allocate_systems(system_count: int, size: int) -> np.ndarray:
    """Return zeros for `system_count` systems with `size` unknowns."""
    return np.zeros((-(-system_count // LANES) * count_entries(size), LANES))


@register_jitable
def count_entries(size: int) -> int:
    """Return the number of values of one system."""
    return size * (size + 3) // 2


@inlined
def get_entry_index(size: int, row: int, column: int) -> int:
    """Return the index of A[row, column] within a batch, for row <= column."""
    return row * size - row * (row - 1) // 2 + column


@inlined
def shift_solution(systems: np.ndarray, start: int, size: int, column: int, change: Any) -> None:
    """Set b -= A[:, column] change in the batch at row `start`, where `change` is a vector."""
    for row in range(size):
        coefficient = load(systems, start + get_entry_index(size, min(row, column), max(row, column)), 0)
        rhs = start + get_entry_index(size, row, size)
        store(systems, rhs, 0, load(systems, rhs, 0) - coefficient * change)


@inlined
def factor_batch(batch: np.ndarray, min_pivots: np.ndarray) -> None:
    """Eliminate A = U' D U in place. The diagonal becomes 1 / D, the triangle D U, and b becomes U'^-1 b.

    No pivot is below `min_pivots` (size, lane) in exact arithmetic, so they are bounded by it.
    """
    size = len(min_pivots)
    for first in range(0, size, 4):
        stop = min(first + 4, size)
        for pivot in range(first, stop):
            source = get_entry_index(size, pivot, 0)
            inverse = 1.0 / max(load(batch, source + pivot, 0), load(min_pivots, pivot, 0))
            store(batch, source + pivot, 0, inverse)
            for row in range(pivot + 1, stop):
                target = get_entry_index(size, row, 0)
                multiplier = load(batch, source + row, 0) * inverse
                for column in range(row, size + 1):
                    update = multiplier * load(batch, source + column, 0)
                    store(batch, target + column, 0, load(batch, target + column, 0) - update)
        for row in range(stop, size):
            _eliminate_four_pivots(batch, size, first, row)


@inlined
def _eliminate_four_pivots(batch: np.ndarray, size: int, first: int, row: int) -> None:
    """Eliminate the pivots `first` to `first + 3` from a later `row`, with one store for each entry."""
    source0, source1 = get_entry_index(size, first, 0), get_entry_index(size, first + 1, 0)
    source2, source3 = get_entry_index(size, first + 2, 0), get_entry_index(size, first + 3, 0)
    multiplier0 = load(batch, source0 + row, 0) * load(batch, source0 + first, 0)
    multiplier1 = load(batch, source1 + row, 0) * load(batch, source1 + first + 1, 0)
    multiplier2 = load(batch, source2 + row, 0) * load(batch, source2 + first + 2, 0)
    multiplier3 = load(batch, source3 + row, 0) * load(batch, source3 + first + 3, 0)
    target = get_entry_index(size, row, 0)
    for column in range(row, size + 1):
        value = load(batch, target + column, 0)
        value -= multiplier0 * load(batch, source0 + column, 0)
        value -= multiplier1 * load(batch, source1 + column, 0)
        value -= multiplier2 * load(batch, source2 + column, 0)
        value -= multiplier3 * load(batch, source3 + column, 0)
        store(batch, target + column, 0, value)


@inlined
def sample_batch(batch: np.ndarray, relaxation: Any, steps: np.ndarray) -> None:
    """Replace the standard Normal noise in `steps` (size, lane) by draws of N((1 - a) A^-1 b, (1 - a^2) A^-1).

    `batch` is factored, and a = `relaxation` is a scalar or a vector.
    """
    size = len(steps)
    noise_scale = np.sqrt(1.0 - relaxation * relaxation)
    for row in range(size - 1, -1, -1):
        start = get_entry_index(size, row, 0)
        value = (1.0 - relaxation) * load(batch, start + size, 0)
        for column in range(size - 1, row, -1):
            value -= load(batch, start + column, 0) * load(steps, column, 0)
        inverse = load(batch, start + row, 0)
        store(steps, row, 0, value * inverse + noise_scale * np.sqrt(inverse) * load(steps, row, 0))
