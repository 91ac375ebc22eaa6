import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from microrig.compiler.c.packing import Block, pack
from microrig.compiler.c.planner import plan_memory
from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.compiler.kernel import Kernel


@st.composite
def block_lists(draw):
    blocks = []
    for first in sorted(draw(st.lists(st.integers(0, 8), min_size=1, max_size=10))):
        size, alignment = draw(st.integers(1, 100)), draw(st.sampled_from([4, 8, 16]))
        block = Block(size, alignment, first, first + draw(st.integers(0, 4)))
        dying = [other for other in blocks if other.last == first]
        if dying and draw(st.booleans()):
            block.leads[dying[0]] = draw(st.integers(0, 120))
        blocks.append(block)
    return blocks


@settings(max_examples=80)
@given(block_lists())
def test_blocks_in_use_together_overlap_only_as_allowed(blocks):
    offsets = dict(zip(blocks, pack(blocks), strict=True))
    assert all(offset >= 0 and offset % block.alignment == 0 for block, offset in offsets.items())
    for early, late in itertools.combinations(blocks, 2):
        cells = [set(range(offsets[b], offsets[b] + b.size)) for b in (early, late)]
        if late.first <= early.last and cells[0] & cells[1]:
            assert offsets[early] - offsets[late] >= late.leads[early]


def chain(sizes, kind="relu"):
    tensors = [Tensor(f"t{index}", (size,), "int8") for index, size in enumerate(sizes)]
    operators = [Operator(kind, [a], [b]) for a, b in itertools.pairwise(tensors)]
    return Graph(tensors[:1], tensors[-1:], operators)


def arena_of(graph, **kernel):
    return plan_memory(graph, [Kernel("", **kernel)] * len(graph.operators)).arena_bytes


def test_a_chain_needs_only_its_largest_pair():
    rng = np.random.default_rng(0)
    for _ in range(20):
        sizes = (4 * rng.integers(1, 200, 12)).tolist()
        assert arena_of(chain(sizes)) == max(map(sum, itertools.pairwise(sizes)))


def test_kernels_in_place_need_one_tensor():
    assert arena_of(chain([400] * 6), output_lead_bytes=0) == 400


def test_outputs_that_lead_their_inputs_sink_by_the_lead():
    assert arena_of(chain([1000] * 6), output_lead_bytes=40) == 1000 + 5 * 40


def test_scratch_is_shared_between_layers():
    assert arena_of(chain([400] * 4), output_lead_bytes=0, scratch_bytes=100) == 500


def test_an_input_that_is_still_wanted_is_not_overwritten():
    graph = chain([400] * 2)
    graph.outputs.append(graph.inputs[0])
    assert arena_of(graph, output_lead_bytes=0) == 800


def test_an_alias_keeps_its_source_alive():
    graph = chain([400] * 3, "reshape")
    graph.outputs.append(graph.inputs[0])
    plan = plan_memory(graph, [None, Kernel("", output_lead_bytes=0)])
    assert plan.offsets[graph.inputs[0]] == plan.offsets[graph.operators[0].outputs[0]]
    assert plan.arena_bytes == 800
