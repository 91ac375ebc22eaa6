"""The executors, driven as TVM's Python classes drive them."""

import struct

import pytest

from microrig.device.packets import BYTE, Place, Tensor
from microrig.errors import DeviceError
from tests.runtime import samples


class Executor:
    def __init__(self, remote, handle):
        self.remote, self.handle = remote, handle

    def __call__(self, name, *args):
        method = self.remote.find_function(self.handle, name)
        try:
            return self.remote.call(method, args)
        finally:
            self.remote.release(method)

    def read(self, tensor):
        data = bytearray(2)
        self.remote.download(tensor.address, memoryview(data))
        return list(data)

    def pair(self, *numbers):
        tensor = Tensor(self.remote.allocate(2), (1, 2), BYTE)
        self.remote.upload(tensor.address, memoryview(bytes(numbers)))
        return tensor


def graph_executor(remote, text=None):
    arguments = (text or samples.graph(), remote.system_lib, 1, 0)
    return Executor(remote, remote.call_global("tvm.graph_executor.create", *arguments))


def aot_executor(remote):
    arguments = (remote.system_lib, Place(), "tiny")
    return Executor(remote, remote.call_global("tvm.aot_executor.create", *arguments))


def free_memory(remote):
    return remote.call_global("microrig.free_memory")


def test_a_graph_with_loaded_and_linked_parameters(remote):
    graph = graph_executor(remote)
    graph("load_params", samples.parameters(unused=b"\0", w=bytes([10, 20])))
    graph("set_input", 'x "1"', graph.pair(1, 2))
    graph("run")
    assert graph.read(graph("get_output", 0).tensor) == [111, 222]
    assert (graph("get_num_inputs"), graph("get_num_outputs")) == (3, 1)
    assert (graph("get_input_index", "w"), graph("get_input_name", 0)) == (1, 'x "1"')


def test_aot(remote):
    model, destination = aot_executor(remote), Executor(remote, None).pair(0, 0)
    model("set_input", "left", model.pair(1, 2))
    model("set_input", 1, model.pair(30, 40))
    model("run")
    model("get_output", 0, destination)
    assert model.read(destination) == [31, 42]


def test_a_linked_parameter_goes_to_kernels_but_not_to_copies(remote):
    tools = Executor(remote, remote.system_lib)
    linked = Tensor(tools("_lookup_linked_param", 3).value, (1, 2), BYTE)
    out = tools.pair(1, 2)
    tools("sum", linked, out, out)
    assert tools.read(out) == [101, 202]
    tools("echo", linked)
    with pytest.raises(DeviceError, match="bad address"):
        remote.upload(linked.address, memoryview(b"x"))
    with pytest.raises(DeviceError, match="bad address"):
        graph_executor(remote)("load_params", samples.parameters(linked=b"xx"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("get_input", "lift"), "no input 'lift'. Its inputs: left, right$"),
        (("get_input", 2), "index must be below 2"),
        (("get_output", -1), "index must be below 1"),
        (("set_input", "left"), "number 2 is missing"),
        (("get_input_info",), "not available"),
    ],
)
def test_wrong_calls(remote, call, message):
    with pytest.raises(DeviceError, match=message):
        aot_executor(remote)(*call)


@pytest.mark.parametrize("create", [aot_executor, graph_executor])
def test_loading_and_freeing_leaves_free_memory_unchanged(remote, create):
    before = free_memory(remote)
    for _ in range(50):
        model = create(remote)
        output = model("get_output", 0)
        arguments = (model.handle, "run", 1, 0, 1, 1, 0, "")
        timer = remote.call_global("runtime.RPCTimeEvaluator", *arguments)
        # TVM frees these in any order, and uses whichever it still has.
        remote.release(model.handle)
        assert model.read(output.tensor) == [0, 0]
        remote.release(output.handle)
        assert struct.unpack("<d", remote.call(timer)) == (0.0,)
        remote.release(timer)
    assert free_memory(remote) == before
    with pytest.raises(DeviceError, match="bad handle"):
        remote.call(timer)


def test_running_out_of_memory_at_any_point_leaks_nothing(remote):
    total, failures = free_memory(remote), 0
    for room in range(0, 5000, 64):
        filler = remote.allocate(total - 64 - room)
        try:
            remote.release(graph_executor(remote).handle)
        except DeviceError as error:
            assert "workspace too small" in str(error)
            failures += 1
        remote.free(filler)
        assert free_memory(remote) == total
    assert 20 < failures < 70


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 5000, '"shape"'),
        (samples.graph()[:300], '"shape"'),
        (samples.graph(shape=[[-1]] * 6), '"shape"'),
        (samples.graph(shape=[[2**40, 2**40]] * 6), "too large"),
        (samples.graph(dltype=["complex"] * 6), '"dltype"'),
        (samples.graph(storage_id=[6] * 6), '"storage_id"'),
        (samples.graph(node_row_ptr=[0, 1, 2, 3, 4, 5, 7]), '"node_row_ptr"'),
        (samples.graph(heads=[[5, 1, 0]]), '"heads"'),
        (samples.graph(arg_nodes=[6]), '"arg_nodes"'),
        (samples.graph().replace("[4, 0, 0]", "[9, 0, 0]"), '"inputs"'),
        (samples.graph().replace('"sum"', '"gone"'), "no function gone"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_graphs(remote, text, message):
    before = free_memory(remote)
    with pytest.raises(DeviceError, match=message):
        graph_executor(remote, text)
    assert free_memory(remote) == before


def test_bad_parameters(remote):
    graph, blob = graph_executor(remote), samples.parameters(w=b"ab")
    for size in range(len(blob)):
        with pytest.raises(DeviceError, match="bad parameters"):
            graph("load_params", blob[:size])
    with pytest.raises(DeviceError, match="'w' has 3 bytes and not 2"):
        graph("load_params", samples.parameters(w=b"abc"))
