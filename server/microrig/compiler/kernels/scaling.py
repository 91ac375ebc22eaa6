"""How a layer's 32-bit sums become int8, prepared so that the device has the least to do."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from microrig.compiler import quantization
from microrig.compiler.graph import Operator

Integers = NDArray[np.int64]

_HALF = 1 << 30


@dataclass(frozen=True)
class Scaling:
    """stored = clamp(zero_point + (bias + sum) * multiplier * 2 ** (shift - 31)), per channel.

    The product is rounded twice, as in tflite-micro: to an integer with ties up, and then after a
    negative shift with ties away from zero. Multipliers lie in [2 ** 30, 2 ** 31).
    """

    bias: Integers
    multipliers: Integers
    shifts: Integers
    zero_point: int
    low: int
    high: int

    @property
    def channels(self) -> int:
        return len(self.bias)

    @property
    def uniform(self) -> bool:
        return not (np.ptp(self.multipliers) or np.ptp(self.shifts))

    @property
    def amplifies(self) -> bool:
        """Whether some channel has no right shift. That is rare, and costs extra instructions."""
        return bool((self.shifts >= 0).any())

    @property
    def keeps_negatives(self) -> bool:
        """After a ReLU, it does not matter which way a negative tie is rounded."""
        return self.low < self.zero_point


def single_scaling(zero_point: int, multiplier: int, shift: int, low: int, high: int) -> Scaling:
    return Scaling(np.array([0]), np.array([multiplier]), np.array([shift]), zero_point, low, high)


def scaled_weights(
    operator: Operator, weights: NDArray[np.int8]
) -> tuple[NDArray[np.int8], Scaling] | None:
    """The scaling of a layer whose `weights` start with the output channel, and weights to match.

    Returns None if a scaled sum could come near the end of 32 bits, where the kernels' shortcuts
    would no longer match the reference.
    """
    multipliers, shifts = quantization.channel_multipliers(operator)
    # A scale too small for a multiplier leaves only the zero point, as a sum of zero does.
    vanishes = multipliers == 0
    weights = weights.copy()
    weights[vanishes] = 0
    scaling = Scaling(
        np.where(vanishes, 0, quantization.folded_bias(operator)).astype(np.int64),
        np.where(vanishes, _HALF, multipliers).astype(np.int64),
        np.where(vanishes, -1, shifts).astype(np.int64),
        quantization.zero_point_of(operator.outputs[0]),
        *quantization.activation_range(operator),
    )
    reach = 128 * np.abs(weights.reshape(len(weights), -1).astype(np.int64)).sum(axis=1)
    largest = (np.abs(scaling.bias) + reach) * np.exp2(scaling.shifts)
    if (largest[scaling.shifts >= 0] >= _HALF).any():
        return None
    return weights, scaling
