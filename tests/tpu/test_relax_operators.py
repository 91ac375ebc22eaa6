"""The operators that keep Relax's name, against numpy and the math module."""

import math

import numpy as np
import pytest

from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.compiler.stablehlo.module import lower_graph
from microrig.compiler.stablehlo.relax_operators import LOWERINGS

rng = np.random.default_rng(7)
WIDE = np.float32([*rng.normal(0, 3, 200), 0, 1e-6, -1e-6, 0.5, 1.5, 2.5, -2.5, 1, -1, 40, -40])
UNIT = np.float32([*rng.uniform(-1, 1, 100), 0, 1e-6, 0.9999, -0.9999])
POSITIVE = np.float32([*rng.uniform(0, 9, 100), 1e-8, 1e30])
SPECIAL = np.float32([0, np.nan, np.inf, -np.inf, 3])
A, B = rng.normal(0, 3, (2, 3, 4)).astype("float32"), rng.normal(0, 3, (3, 1)).astype("float32")
M, N = rng.integers(-9, 9, (2, 3, 4)), np.int64([[-3], [2], [5]])
P, Q = M > 0, N > 0


def named(names, *inputs):
    """Where numpy has the same name, or the name with "arc"."""
    inverse = {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
    return [(name, inputs, {}, getattr(np, inverse.get(name, name))) for name in names.split()]


def along(names, x, axis):
    return [
        (name, [x], {"axis": axis}, lambda x, name=name: getattr(np, name)(x, axis=axis))
        for name in names.split()
    ]


def clipped_take(places, axis):
    attributes = {"axis": axis, "mode": "clip"}
    return "take", [A, places], attributes, lambda x, at: x.take(at, **attributes)


CASES = [
    *named("exp abs negative floor ceil round sign sin cos tan sinh cosh atan asinh square", WIDE),
    *named("tanh", WIDE),
    *named("asin acos atanh", UNIT),
    *named("log sqrt asinh", POSITIVE),
    *named("acosh", POSITIVE + 1),
    *named("isnan isinf isfinite", SPECIAL),
    *named("abs negative sign square", M.astype("int32")),
    *named("abs sign", M.astype("uint8")),
    *named("logical_not", P),
    *named("logical_and logical_or logical_xor equal", P, Q),
    *named("divide maximum minimum floor_divide less greater", A, B),
    *named("add subtract multiply floor_divide bitwise_and bitwise_or bitwise_xor", M, N),
    *named("equal not_equal less less_equal greater greater_equal", M, N),
    *named("power", abs(A), B),
    *named("where", P, A, B),
    *named("matmul", A, A.transpose(0, 2, 1)[:1]),
    *named("matmul", A, A[0].T),
    *named("matmul", A, A[0, 0]),
    *named("matmul", B[:, 0], A),
    *named("matmul", M.astype("int32"), M[0].T.astype("int32")),
    *along("sum prod max min", A, (0, -1)),
    *along("sum max min argmax argmin cumsum", M, None),
    *along("argmax argmin cumsum", M.astype("float32"), -2),
    *along("max min", P, (1,)),
    ("sigmoid", [WIDE], {}, lambda x: 1 / (1 + np.exp(-x))),
    ("rsqrt", [POSITIVE], {}, lambda x: 1 / np.sqrt(x)),
    ("erf", [WIDE], {}, lambda x: np.float32([math.erf(each) for each in x])),
    ("bitwise_not", [M], {}, np.invert),
    ("divide", [M, N], {}, lambda a, b: np.trunc(a / b).astype("int64")),
    ("mod", [M, N], {}, np.fmod),
    ("mod", [A, B], {}, np.fmod),
    ("floor_mod", [M, N], {}, np.mod),
    ("floor_mod", [A, B], {}, np.mod),
    ("astype", [A], {}, lambda x: x.astype("int32")),
    ("astype", [M], {}, lambda x: x.astype("bool")),
    ("astype", [P], {}, lambda x: x.astype("float32")),
    ("broadcast_to", [B], {}, lambda x: np.broadcast_to(x, (2, 3, 5))),
    clipped_take(np.int64([[2, 0], [-1, 2**32]]), 1),
    clipped_take(np.array(3), -1),
    ("tile", [B], {"repeats": (2, 2, 3)}, lambda x: np.tile(x, (2, 2, 3))),
    ("cumsum", [M], {"axis": 2, "exclusive": True}, lambda x: x.cumsum(2) - x),
]


def graph_of(name, inputs, attributes, reference):
    expected = np.asarray(reference(*inputs))
    tensors = [Tensor("x", array.shape, array.dtype.name) for array in inputs]
    output = Tensor("y", expected.shape, expected.dtype.name)
    return Graph(tensors, [output], [Operator(f"relax.{name}", tensors, [output], attributes)])


def test_every_operator_has_a_case():
    assert {f"relax.{case[0]}" for case in CASES} == set(LOWERINGS)


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_agrees_with_numpy(jax_child, case):
    _, inputs, _, reference = case
    ((actual,),) = jax_child("execute", lower_graph(graph_of(*case), "HIGHEST", ""), [list(inputs)])
    expected = np.asarray(reference(*inputs))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.libtpu
def test_libtpu_compiles_them_all(libtpu_compiles):
    libtpu_compiles([graph_of(*case) for case in CASES], "tpu-v6e")
