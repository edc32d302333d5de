"""SplitMix64 (Steele, Lea and Flood 2014): random bits as a function of a counter."""

import numpy as np
from numba.extending import register_jitable

INCREMENT = np.uint64(0x9E3779B97F4A7C15)  # of the state, between outputs


@register_jitable(forceinline=True)
def mix_bits(state: np.uint64) -> np.uint64:
    """Return the generator's output for `state`."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@register_jitable
def hash_integer(x: np.uint64) -> np.uint64:
    """Return the first output of the generator that `x` seeds."""
    return mix_bits(x + INCREMENT)


@register_jitable
def hash_to_normal(counter: np.uint64) -> float:
    """Map `counter` to a standard Normal value by the Box-Muller transform."""
    bits = hash_integer(counter)
    radius = np.sqrt(-2.0 * np.log(((bits >> np.uint64(11)) + 1.0) * 2.0**-53))
    return radius * np.cos(2.0 * np.pi * 2.0**-64 * hash_integer(bits))
