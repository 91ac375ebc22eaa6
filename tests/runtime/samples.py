"""A graph and its parameters for model.c, shared by the tests and the fuzzer's seeds."""

import json
import struct


def graph(**changes):
    """out = (x + w) + linked, with a reshape in between. Storage 3 is linked into model.c."""

    def kernel(name, *inputs):
        references = [[node, 0, 0] for node in inputs]
        return {"op": "tvm_op", "name": name, "attrs": {"func_name": name}, "inputs": references}

    inputs = [{"op": "null", "name": name, "inputs": []} for name in ('x "1"', "w", "linked")]
    description = {
        "nodes": [*inputs, kernel("sum", 0, 1), kernel("__nop", 3), kernel("sum", 4, 2)],
        "arg_nodes": [0, 1, 2],
        "heads": [[5, 0, 0]],
        "node_row_ptr": list(range(7)),
        "attrs": {
            "dltype": ["list_str", ["uint8"] * 6],
            "storage_id": ["list_int", [0, 1, 3, 2, 2, 4]],
            "shape": ["list_shape", [[1, 2]] * 4 + [[2]] * 2],
        },
    }
    for key, value in changes.items():
        if key in description:
            description[key] = value
        else:
            description["attrs"][key][1] = value
    return json.dumps(description)


def parameters(**tensors):
    """uint8 vectors, in the layout of TVM's save_param_dict."""
    blob = struct.pack("<QQQ", 0xF7E58D4F05049CB7, 0, len(tensors))
    blob += b"".join(struct.pack("<Q", len(name)) + name.encode() for name in tensors)
    blob += struct.pack("<Q", len(tensors))
    for data in tensors.values():
        head = (0xDD5E40F096B4A13F, 0, 1, 0, 1, 1, 8, 1, len(data), len(data))
        blob += struct.pack("<QQiiiBBHqq", *head) + data
    return blob
