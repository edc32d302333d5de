"""Exact PG(1, z) draws by rejection from tabulated envelopes.

PG(1, z) has a density proportional to f(x, z) = f(x, 0) exp(-z^2 x / 2). For each g on a grid, boxes of equal area
cover f(x, g), which is unimodal, and an exponential tail of the same area covers the rest. That envelope also
covers f(x, z) for z >= g. One 64-bit number selects a box and a point in it, and a squeeze accepts most points
without evaluating f. The table affects only the acceptance rate, not the distribution.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from pgfm_pymc.numerics.jit import inlined, kernel
from pgfm_pymc.numerics.splitmix import INCREMENT, mix_bits

GRID_STEP = 1 / 16
GRID_SIZE = 512
MAX_TABULATED_Z = GRID_STEP * GRID_SIZE
_BOX_BITS, _POSITION_BITS, _HEIGHT_BITS = 9, 24, 31
BOX_COUNT = 2**_BOX_BITS  # the last one stands for the tail
_SERIES_THRESHOLD = 0.16  # on its side of this x, each series for f is exact to rounding
_MARGIN = 1e-6  # covers the rounding of the table to single precision
_BATCH_SIZE = 320
_STATE_OFFSETS = np.arange(_BATCH_SIZE, dtype=np.uint64) * INCREMENT
EDGE, SQUEEZE = 0, 1


class EnvelopeTable(NamedTuple):
    """The envelopes of all grid points. A last row of zeros rejects every z past the grid."""

    boxes: np.ndarray  # (grid point, box, 2): the left edge, and the minimum of f over the box's height
    areas: np.ndarray  # of one box, for each grid point


@kernel
def compute_density(x: float, z: float) -> float:
    """Return f(x, z), the density of PG(1, z) divided by cosh(z / 2)."""
    if x <= 0.0:
        return 0.0
    if x < _SERIES_THRESHOLD:
        first_term = np.exp(-0.125 / x - 0.5 * z * z * x) / (x * np.sqrt(2.0 * np.pi * x))
        ratio = np.exp(-1.0 / x)
    else:
        first_term = 2.0 * np.pi * np.exp(-0.5 * (np.pi**2 + z * z) * x)
        ratio = np.exp(-4.0 * np.pi**2 * x)
    cube = ratio * ratio * ratio
    return first_term * (1.0 - 3.0 * ratio + 5.0 * cube - 7.0 * cube * cube)


@cache
def get_envelope_table() -> EnvelopeTable:
    """Return the table, which takes some milliseconds to build on first use."""
    boxes = np.zeros((GRID_SIZE + 1, BOX_COUNT + 1, 2), np.float32)
    areas = np.zeros(GRID_SIZE + 1)
    _fill_table(boxes, areas)
    return EnvelopeTable(boxes, areas)


@kernel
def _fill_table(boxes: np.ndarray, areas: np.ndarray) -> None:
    excess = 1.0
    for point in range(GRID_SIZE):
        z = point * GRID_STEP
        lower, upper = 0.0, 0.25
        for _ in range(60):  # ternary search for the mode
            third = (upper - lower) / 3
            if compute_density(lower + third, z) < compute_density(upper - third, z):
                lower += third
            else:
                upper -= third
        excess -= 0.002
        while not _fill_boxes(boxes[point], z, np.float32(lower), excess / BOX_COUNT / np.cosh(z / 2)):
            excess += 0.002
        areas[point] = excess / BOX_COUNT / np.cosh(z / 2)


@inlined
def _fill_boxes(boxes: np.ndarray, z: float, mode: float, area: float) -> bool:
    """Lay boxes outwards from `mode`, and return whether they fit in the table. Unused boxes have no width."""
    rate = 0.5 * (np.pi**2 + z * z)
    edges = np.empty(2 * BOX_COUNT + 1)
    heights = np.empty(2 * BOX_COUNT + 1)
    first, last = BOX_COUNT, BOX_COUNT
    edges[first], heights[first] = mode, compute_density(mode, z)
    while edges[first] > 0 and first > 0:
        edge = edges[first] - area / heights[first] + _MARGIN * edges[first]
        first -= 1
        edges[first] = np.float32(max(edge, 0.0))
        heights[first] = compute_density(edges[first], z)
    # f(x, z) <= 2 pi exp(-rate x) for every x.
    while 2.0 * np.pi * np.exp(-rate * edges[last]) > area * rate and last < 2 * BOX_COUNT:
        edge = (edges[last] + area / heights[last]) * (1.0 - _MARGIN)
        last += 1
        edges[last] = np.float32(edge)
        heights[last] = compute_density(edges[last], z)
    if last - first >= BOX_COUNT:
        return False
    for box in range(BOX_COUNT + 1):
        left, right = min(first + box, last), min(first + box + 1, last)
        min_area = min(heights[left], heights[right]) * (edges[right] - edges[left])
        boxes[box, EDGE] = edges[left]
        boxes[box, SQUEEZE] = min_area / area * (1.0 - _MARGIN)
    return True


@inlined
def _get_box_index(z: float, bits: np.uint64) -> int:
    """Return the index in the flattened table of the box that `bits` select at the grid point below z."""
    point = np.int32((z if z < MAX_TABULATED_Z else MAX_TABULATED_Z) / GRID_STEP)
    return 2 * (point * (BOX_COUNT + 1) + np.int32(bits & np.uint64(BOX_COUNT - 1)))


@inlined
def _propose_point(
    z: float, bits: np.uint64, left: float, squeeze: float, right: float
) -> tuple[float, float, bool]:
    """Return x in the box, the height as a fraction of the envelope, and whether the squeeze accepts them."""
    position = _convert_to_unit_interval((bits >> np.uint64(_BOX_BITS)) << np.uint64(52 - _POSITION_BITS))
    height = _convert_to_unit_interval((bits >> np.uint64(64 - _HEIGHT_BITS)) << np.uint64(52 - _HEIGHT_BITS))
    x = left + (np.float64(right) - left) * (position + 0.5 ** (_POSITION_BITS + 1))
    grid_z = np.floor(z / GRID_STEP) * GRID_STEP
    tilt = 0.5 * x * (z * z - grid_z * grid_z)
    return x, height, height < squeeze * (1.0 - tilt)


@inlined
def _convert_to_unit_interval(bits: np.uint64) -> float:
    """Read the lowest 52 bits as a binary fraction. Unlike an integer conversion, this vectorizes with AVX2."""
    return np.uint64((bits & np.uint64(2**52 - 1)) | np.uint64(1023 << 52)).view(np.float64) - 1.0


@inlined
def sample_from_table(table: EnvelopeTable, z: float, state: np.uint64) -> float:
    """Draw PG(1, z) for 0 <= z < MAX_TABULATED_Z. The first proposal uses the bits of `state`."""
    boxes = table.boxes
    point = np.int64(z / GRID_STEP)
    while True:
        bits = mix_bits(state)
        box = np.int64(bits & np.uint64(BOX_COUNT - 1))
        left, right = boxes[point, box, EDGE], boxes[point, box + 1, EDGE]
        x, height, is_accepted = _propose_point(z, bits, left, boxes[point, box, SQUEEZE], right)
        if is_accepted:
            return x
        state = bits + INCREMENT
        width = np.float64(right) - left
        if box == BOX_COUNT - 1:
            tail_bits = mix_bits(state)
            state = tail_bits + INCREMENT
            tail_probability = (np.int64(tail_bits >> np.uint64(11)) + 1.0) * 2.0**-53
            rate = 0.5 * (np.pi**2 + (point * GRID_STEP) ** 2)
            x -= np.log(tail_probability) / rate
            width = 1.0 / (rate * tail_probability)
        if width > 0.0 and height * table.areas[point] < width * compute_density(x, z):
            return x


@inlined
def get_stream_state(seed: int, index: int) -> np.uint64:
    """Return the generator state of draw `index` of the stream `seed`."""
    return np.uint64(seed) + np.uint64(index) * INCREMENT


@kernel
def fill_from_table(table: EnvelopeTable, seed: int, z: np.ndarray, omega: np.ndarray) -> np.ndarray:
    """Set each omega_i ~ PG(1, z_i), and return the indices at which z is past the grid or NaN instead."""
    entries = table.boxes.reshape(-1)
    pending = np.empty(len(z), np.uint32)
    pending_count = np.uint64(0)
    bits, box_index = np.empty(_BATCH_SIZE, np.uint64), np.empty(_BATCH_SIZE, np.uint32)
    lefts, squeezes, rights = (
        np.empty(_BATCH_SIZE, np.float32),
        np.empty(_BATCH_SIZE, np.float32),
        np.empty(_BATCH_SIZE, np.float32),
    )
    is_pending = np.empty(_BATCH_SIZE, np.uint64)
    # No loop over a batch has a branch, and all but the lookups vectorize. The undecided draws are finished below.
    for first in range(0, len(z), _BATCH_SIZE):
        start = np.uint64(first)
        first_state = get_stream_state(seed, first)
        batch = range(np.uint64(min(_BATCH_SIZE, len(z) - first)))
        for i in batch:
            bits[i] = mix_bits(first_state + _STATE_OFFSETS[i])
            box_index[i] = _get_box_index(abs(z[start + i]), bits[i])
        for i in batch:
            index = np.uint64(box_index[i])
            lefts[i], squeezes[i] = entries[index], entries[index + np.uint64(SQUEEZE)]
            rights[i] = entries[index + np.uint64(2)]
        for i in batch:
            x, _, is_accepted = _propose_point(abs(z[start + i]), bits[i], lefts[i], squeezes[i], rights[i])
            omega[start + i] = x
            is_pending[i] = not is_accepted
        for i in batch:
            pending[pending_count] = start + i
            pending_count += is_pending[i]
    outside_count = 0
    for row in pending[:pending_count]:
        if abs(z[row]) < MAX_TABULATED_Z:
            omega[row] = sample_from_table(table, abs(z[row]), get_stream_state(seed, row))
        else:
            pending[outside_count] = row
            outside_count += 1
    return pending[:outside_count]
