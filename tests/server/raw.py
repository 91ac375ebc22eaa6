"""A server seen as TVM sees it: two pipes and no supervision."""

import json
import os
import subprocess
import sys


class RawServer:
    def __init__(self, directory, stdio=False):
        command = [sys.executable, str(directory / "microtvm_api_server.py")]
        its_input, write_fd = os.pipe()
        read_fd, its_output = os.pipe()
        if stdio:
            self.process = subprocess.Popen(command, stdin=its_input, stdout=its_output)
        else:
            command += ["--read-fd", str(its_input), "--write-fd", str(its_output)]
            self.process = subprocess.Popen(
                command, pass_fds=(its_input, its_output), cwd=directory
            )
        os.close(its_input)
        os.close(its_output)
        self._input, self._output = os.fdopen(write_fd, "wb"), os.fdopen(read_fd, "rb")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.hang_up()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()

    def hang_up(self):
        self._input.close()
        self._output.close()

    def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self._input.write(line + b"\n")
        self._input.flush()

    def receive(self):
        return json.loads(self._output.readline())

    def ask(self, message):
        self.send(message)
        return self.receive()

    def call(self, method, **params):
        return self.ask(request(method, **params))


def request(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
