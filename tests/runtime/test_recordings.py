"""Conversations between TVM's own client and microTVM 0.18's firmware."""

import json
import struct
import subprocess
import tarfile

import pytest

from microrig.device.messages import Kind, MessageDecoder
from microrig.device.packets import (
    Array,
    Code,
    Handle,
    Tensor,
    call_result,
    decode_values,
    encode_call,
    encode_request,
    split_packet,
)
from tests.runtime import reference, rig
from tests.support import needs

ANSWERS = {
    "add_operator": [bytes([6, 3])],
    "add_graph": [bytes([6, 10])] * 2,
    "kws_aot": [b"\x80" * 11 + b"\x7f", bytes(i % 256 for i in range(5000))],
}


@pytest.fixture(scope="module", params=ANSWERS)
def name(request):
    return request.param


def recorded(name, side):
    lines = map(json.loads, needs.shared(f"wire/{name}.jsonl").read_text().splitlines())
    return b"".join(bytes.fromhex(line["hex"]) for line in lines if line.get("from") == side)


def packets(name, side):
    payloads = reference.payloads(recorded(name, side))
    return [payload[3:] for payload in payloads if payload[2] == Kind.PACKET]


@pytest.fixture(scope="module")
def recorded_firmware(name, runtime_library, tmp_path_factory):
    folder = tmp_path_factory.mktemp(name)
    with tarfile.open(needs.shared(f"archives/{name}.tar")) as archive:
        for number, member in enumerate(m for m in archive if m.name.endswith(".c")):
            (folder / f"{number}.c").write_bytes(archive.extractfile(member).read())
    subprocess.run(["gcc", "-w", "-c", rig.INCLUDE, *folder.glob("*.c")], cwd=folder, check=True)
    return rig.link_firmware(folder / "port", runtime_library, *folder.glob("*.o"))


@pytest.mark.parametrize("step", [1, 1 << 20])
def test_the_client_decodes_the_device_side(name, step):
    stream, decoder = recorded(name, "device"), MessageDecoder()
    messages = [
        m for at in range(0, len(stream), step) for m in decoder.feed(stream[at : at + step])
    ]
    assert [struct.pack("<HB", *m[:2]) + m.body for m in messages] == reference.payloads(stream)

    replies = [split_packet(m.body) for m in messages if m.kind == Kind.PACKET]
    copied, results = b"", []
    for request, (code, body) in zip(packets(name, "host"), replies, strict=True):
        if code == Code.COPY_ANSWER:
            copied += body
            continue
        assert encode_request(code, decode_values(body))[12:] == body
        if split_packet(request)[0] == Code.CALL:
            results.append(call_result(decode_values(body)))
    assert copied == b"".join(ANSWERS[name])
    assert 2037 in results
    shapes = {result.tensor.shape for result in results if isinstance(result, Array)}
    assert shapes == {"add_graph": {(1, 2)}, "kws_aot": {(1, 49, 10, 1), (1, 12)}}.get(name, set())


class Translator:
    """Handles and addresses are the firmware's choice, so they are mapped as they appear."""

    def __init__(self):
        self.ours = {0: 0}

    def request(self, packet):
        code, body = split_packet(packet)
        if code in (Code.COPY_FROM_DEVICE, Code.COPY_TO_DEVICE):
            return packet[:12] + struct.pack("<Q", self.ours[_word(body)]) + body[8:]
        if code == Code.CALL:
            values = decode_values(body[8:])
            assert encode_call(_word(body), values) == packet
            return encode_call(self.ours[_word(body)], list(map(self._value, values)))
        assert encode_request(code, decode_values(body)) == packet
        return encode_request(code, list(map(self._value, decode_values(body))))

    def compare(self, theirs, ours):
        (code, their_body), (our_code, our_body) = split_packet(theirs), split_packet(ours)
        assert our_code == code, our_body
        if code == Code.COPY_ANSWER:
            assert our_body == their_body
            return
        for their, our in zip(decode_values(their_body), decode_values(our_body), strict=True):
            if isinstance(their, Handle):
                assert (our.type, our.value == 0) == (their.type, their.value == 0)
                self.ours[their.value] = our.value
            elif isinstance(their, Tensor):
                assert our[1:] == their[1:]
                self.ours[their.address] = our.address
            elif isinstance(their, bytes):  # Timings.
                assert len(our) == len(their)
            else:
                assert our == their

    def _value(self, value):
        if isinstance(value, Handle):
            return value._replace(value=self.ours[value.value])
        if isinstance(value, Tensor):
            return value._replace(address=self.ours[value.address])
        return value


def _word(data):
    return struct.unpack_from("<Q", data)[0]


@pytest.mark.parametrize("read_bytes", [1, 1 << 16])
def test_the_firmware_answers_the_host_side(name, recorded_firmware, boot, read_bytes):
    transport = boot(recorded_firmware, packet=2048, heap=1 << 20, read_bytes=read_bytes)
    decoder, pending = MessageDecoder(), []

    def receive():
        while not pending:
            pending.extend(decoder.feed(transport.read(4096, 120)))
        return pending.pop(0)

    terminate, start = reference.payloads(recorded(name, "host"))[:2]
    transport.write(b"\xfe" + reference.frame(terminate) + reference.frame(start), 120)
    assert receive() == (0, Kind.TERMINATE, b"")
    session, kind, body = receive()
    assert (session % 256, kind, body) == (start[0], Kind.START_REPLY, b"\x01")
    assert session > 255

    translator = Translator()
    for request, reply in zip(packets(name, "host"), packets(name, "device"), strict=True):
        header = struct.pack("<HB", session, Kind.PACKET)
        transport.write(reference.frame(header + translator.request(request)), 120)
        answer = receive()
        assert answer[:2] == (session, Kind.PACKET)
        translator.compare(reply, answer.body)
