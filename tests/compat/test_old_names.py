"""ProjectAPIServer and ProjectAPIClient, used as the tests of microTVM's handlers use them."""

import io
import json
import os
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest

from microrig import compat, server
from microrig.compat import client
from microrig.errors import MissingDependencyError
from microrig.resources import TEMPLATES_DIR
from tests.compat.conftest import write_template


class Queue:
    """The least that microTVM asks of a file."""

    closed = False

    def __init__(self):
        self.data = b""

    def read(self, size):
        taken, self.data = self.data[:size], self.data[size:]
        return taken

    def write(self, data):
        self.data += data


@pytest.fixture
def handler():
    handler = mock.create_autospec(server.ProjectAPIHandler, instance=True)
    option = server.ProjectOption("speed", type="int", optional=["build"], help="How fast.")
    handler.server_info_query.return_value = server.ServerInfo("mine", True, Path("m"), [option])
    return handler


@pytest.fixture
def caller(handler):
    requests, replies = Queue(), Queue()
    serving = server.ProjectAPIServer(requests, replies, handler)
    return client.ProjectAPIClient(replies, requests, serving.serve_one_request)


def test_each_method_gets_its_arguments_as_in_microtvm(caller, handler):
    handler.open_transport.return_value = server.TransportTimeouts(1, 2, 3)
    handler.read_transport.return_value = b"\xff\0"
    assert caller.server_info_query("0.18.0")["model_library_format_path"] == "m"
    caller.generate_project("a", "b", "c")
    caller.build(options={"speed": 3})
    caller.flash()
    assert caller.open_transport({})["timeouts"]["session_start_timeout_sec"] == 2
    assert caller.read_transport(5, timeout_sec=0.5) == {"data": b"\xff\0"}
    caller.write_transport(b"out", timeout_sec=None)
    caller.close_transport()
    assert handler.mock_calls == [
        mock.call.server_info_query("0.18.0"),
        mock.call.generate_project(Path("a"), Path("b"), Path("c"), {}),
        mock.call.build(options={"speed": 3}),
        mock.call.flash(options={}),
        mock.call.open_transport({}),
        mock.call.read_transport(5, 0.5),
        mock.call.write_transport(b"out", None),
        mock.call.close_transport(),
    ]


def test_errors_keep_their_classes_and_texts(caller, handler):
    handler.read_transport.side_effect = server.IoTimeoutError
    with pytest.raises(server.IoTimeoutError):
        caller.read_transport(1, 0)
    handler.build.side_effect = KeyError("gone")
    with pytest.raises(server.ServerError, match=r"(?s)^calling method build: JSON-RPC.*'gone'"):
        caller.build()
    with pytest.raises(server.JSONRPCError) as caught:
        caller._request_reply("bake", {})
    assert caught.value.code == server.ErrorCode.METHOD_NOT_FOUND
    assert str(caught.value) == "JSON-RPC error # -32601: bake: no such method"


def test_the_server_outlives_malformed_requests(handler):
    last = {"jsonrpc": "2.0", "id": 1, "method": "flash", "params": {"options": {}}}
    replies = io.BytesIO()
    requests = io.BytesIO(b"{\n\n3\n" + json.dumps(last).encode())
    server.ProjectAPIServer(requests, replies, handler).serve_forever()
    answers = [json.loads(line) for line in replies.getvalue().splitlines()]
    assert [each.get("error", {}).get("code") for each in answers] == [-32700, -32600, None]


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (b"", client.ConnectionShutdownError),
        (b"[]", client.MalformedReplyError),
        (b'{"id": 1, "result": {}}', client.MalformedReplyError),
        (b'{"jsonrpc": "2.0", "id": 1}', client.MalformedReplyError),
        (b'{"jsonrpc": "2.0", "id": 2, "result": {}}', client.MismatchedIdError),
        (
            b'{"jsonrpc": "2.0", "id": 1, "result": {"protocol_version": 2}}',
            client.UnsupportedProtocolVersionError,
        ),
    ],
)
def test_bad_replies(reply, error):
    with pytest.raises(error):
        client.ProjectAPIClient(io.BytesIO(reply), io.BytesIO()).server_info_query("0.18.0")


def test_instantiate_from_dir(tmp_path, bare_python):
    with pytest.raises(client.ProjectAPIServerNotFoundError, match="No Project API server found"):
        client.instantiate_from_dir(tmp_path)
    theirs = write_template(tmp_path, "import server; facts = 5", bare_python)
    for folder, name in ((TEMPLATES_DIR / "host", "host"), (str(theirs), "5")):
        caller = client.instantiate_from_dir(folder)
        assert caller.server_info_query("0.18.0")["platform_name"] == name
        caller.shutdown()
        with pytest.raises(client.ConnectionShutdownError, match="already closed"):
            caller.build()


@pytest.mark.parametrize("module", [server, compat])
def test_both_ends_are_found_in_either_module(module):
    assert module.ProjectAPIClient is client.ProjectAPIClient
    assert module.instantiate_from_dir is client.instantiate_from_dir
    for name in ("ProjectAPIServer", "JSONRPCError", "ErrorCode"):
        assert getattr(module, name) is getattr(client.server, name)
    assert not hasattr(module, "MalformedReplyError")


def test_a_write_to_a_full_blocking_pipe_times_out():
    read_fd, write_fd = os.pipe()
    with open(read_fd), open(write_fd, "w"):
        os.set_blocking(write_fd, False)
        with suppress(BlockingIOError):
            while True:
                os.write(write_fd, bytes(4096))
        os.set_blocking(write_fd, True)
        with pytest.raises(server.IoTimeoutError):
            server.write_with_timeout(write_fd, b"more", 0.01)


def test_a_launcher_that_cannot_start_leaves_no_descriptor(tmp_path):
    (tmp_path / client.SERVER_LAUNCH_SCRIPT_FILENAME).write_text("not executable")
    before = len(os.listdir("/dev/fd"))
    with pytest.raises(MissingDependencyError, match="could not be started") as held:
        client.instantiate_from_dir(tmp_path)
    assert len(os.listdir("/dev/fd")) <= before, held
