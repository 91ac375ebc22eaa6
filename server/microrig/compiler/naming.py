"""Names that callers can use as keys."""

from __future__ import annotations

from microrig.compiler.graph import Graph


def unique_name(wanted: str, taken: set[str]) -> str:
    """`wanted`, numbered if it is taken. The result is added to `taken`."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name


def name_interface(graph: Graph) -> None:
    """Gives the inputs and outputs names that are distinct and not empty."""
    named = set()
    for role, tensors in (("input", graph.inputs), ("output", graph.outputs)):
        taken = {tensor.name for tensor in tensors if tensor in named}
        for index, tensor in enumerate(tensors):
            if tensor not in named:
                tensor.name = unique_name(tensor.name or f"{role}_{index}", taken)
                named.add(tensor)
