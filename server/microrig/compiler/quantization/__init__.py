"""The integer parameters of quantized operators, as tflite-micro derives them. Needs only numpy."""

from microrig.compiler.quantization.fixed_point import Multiplier, quantize_multiplier, rescale
from microrig.compiler.quantization.parameters import (
    AddParameters,
    activation_range,
    add_parameters,
    channel_multipliers,
    folded_bias,
    mean_multiplier,
    mul_multiplier,
    prelu_multipliers,
    requantize_multiplier,
    scale_of,
    stored_range,
    zero_point_of,
)
from microrig.compiler.quantization.tables import (
    TABLE_KINDS,
    lookup_table,
    scalar_operand_table,
    softmax_table,
)

__all__ = [
    "TABLE_KINDS",
    "AddParameters",
    "Multiplier",
    "activation_range",
    "add_parameters",
    "channel_multipliers",
    "folded_bias",
    "lookup_table",
    "mean_multiplier",
    "mul_multiplier",
    "prelu_multipliers",
    "quantize_multiplier",
    "requantize_multiplier",
    "rescale",
    "scalar_operand_table",
    "scale_of",
    "softmax_table",
    "stored_range",
    "zero_point_of",
]
