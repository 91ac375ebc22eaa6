"""The one way to start a program: in a process group that cannot outlive this process."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from microrig.errors import MicrorigError, MissingDependencyError

Word = str | os.PathLike[str]

_TAIL_BYTES = 64 * 1024

# The group's leader. Its input ends when this process does, however that happens. Unlike a
# parent-death signal, this reaches grandchildren and works on macOS.
_GUARD = "trap '' TERM HUP INT; read line; kill -s TERM 0; sleep 0.4; kill -s KILL 0"


def find_program(name: str, install_hint: str) -> str:
    """The path of a program on PATH or beside this interpreter. The hint is a sentence."""
    path = shutil.which(name) or shutil.which(name, path=os.path.dirname(sys.executable))
    if path is None:
        raise MissingDependencyError(f"The program '{name}' was not found. {install_hint}")
    return path


def describe_status(status: int) -> str:
    """Completes "The program ...", as in "was killed by SIGSEGV (Segmentation fault)"."""
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name} ({signal.strsignal(-status)})"
    except ValueError:
        return f"was killed by signal {-status}"


class Child:
    """A running program and everything that it starts. Stop it, or use it as a context manager.

    `stdin` and `stdout` are descriptors, which stay the caller's to close. By default there is no
    input, and stdout joins stderr, whose end is kept for `tail` and which is passed to
    `on_output` as it comes. With `capture=False` the output goes to our stderr instead.
    `env` adds to our environment; a value of None removes a variable.
    """

    def __init__(
        self,
        command: Sequence[Word],
        *,
        cwd: Word | None = None,
        env: Mapping[str, str | None] | None = None,
        stdin: int = subprocess.DEVNULL,
        stdout: int | None = None,
        pass_fds: Sequence[int] = (),
        on_output: Callable[[bytes], object] | None = None,
        capture: bool = True,
    ) -> None:
        self.command = [os.fspath(word) for word in command]
        self._tail = b""
        self._exited = threading.Event()
        self._drained = threading.Event()
        self._stopping = threading.Lock()
        if "logging" in sys.modules:
            import logging  # Waits, if another thread is still importing it.

            logging.getLogger("microrig").debug("Running: %s", shlex.join(self.command))
        self._guard = _start_in_group(
            0,
            ["/bin/sh", "-c", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=_environment({}),
        )
        output, sink = os.pipe() if capture else (None, os.dup(2))
        try:
            self._process = _start_in_group(
                self._guard.pid,
                self.command,
                cwd=cwd,
                env=_environment(env or {}),
                stdin=stdin,
                stdout=sink if stdout is None else stdout,
                stderr=sink,
                pass_fds=pass_fds,
            )
        except BaseException:
            self._kill_group()
            if output is not None:
                os.close(output)
            raise
        finally:
            os.close(sink)
        self.pid = self._process.pid
        threading.Thread(target=self._reap, daemon=True).start()
        if output is None:
            self._drained.set()
        else:
            threading.Thread(target=self._drain, args=(output, on_output), daemon=True).start()

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def wait(self, timeout_sec: float | None) -> int | None:
        """The exit status, negative for a signal, or None if the program is still running."""
        if timeout_sec is not None:
            timeout_sec = min(timeout_sec, threading.TIMEOUT_MAX)
        return self._process.returncode if self._exited.wait(timeout_sec) else None

    def tail(self, lines: int = 20) -> str:
        """The last lines of output so far."""
        if self._exited.is_set():
            self._drained.wait(0.2)
        return "\n".join(self._tail.decode(errors="replace").rstrip().splitlines()[-lines:])

    def stop(self, grace_sec: float = 0.3) -> None:
        """Asks the group to end, and kills what is left after `grace_sec`. Twice is safe."""
        with self._stopping:
            if self._guard.returncode is not None:
                return
            try:
                if not self._exited.is_set():
                    self._signal_group(signal.SIGTERM)
                    self._exited.wait(grace_sec)
            finally:
                self._kill_group()
                self._process.kill()  # It may have left the group.
            self._exited.wait(5)
            self._drained.wait(1)

    def _signal_group(self, number: int) -> None:
        # The guard is not reaped yet, so the group's id cannot have passed to a stranger.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, number)

    def _kill_group(self) -> None:
        self._signal_group(signal.SIGKILL)
        self._guard.communicate()

    def _reap(self) -> None:
        self._process.wait()
        self._exited.set()

    def _drain(self, output: int, on_output: Callable[[bytes], object] | None) -> None:
        try:
            while chunk := os.read(output, _TAIL_BYTES):
                self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
                if on_output is not None:
                    # A full disk or a closed log must not block the program.
                    with suppress(OSError, ValueError):
                        on_output(chunk)
        finally:
            os.close(output)
            self._drained.set()


def run_program(
    command: Sequence[Word],
    *,
    timeout_sec: float | None,
    error: type[MicrorigError] = MicrorigError,
    check: bool = True,
    cwd: Word | None = None,
    env: Mapping[str, str | None] | None = None,
    on_output: Callable[[bytes], object] | None = None,
) -> tuple[int, str]:
    """Runs a program to its end, and returns its status and its output, stderr included.

    Raises `error`, with the last output, at the deadline and (with `check`) on a failure.
    """
    chunks: list[bytes] = []

    def collect(chunk: bytes) -> None:
        chunks.append(chunk)
        if on_output is not None:
            on_output(chunk)

    with Child(command, cwd=cwd, env=env, on_output=collect) as child:
        status = child.wait(timeout_sec)
    if status is None or (check and status != 0):
        outcome = (
            f"did not finish in {timeout_sec:g} s and was stopped"
            if status is None
            else describe_status(status)
        )
        raise error(f"`{shlex.join(child.command)}` {outcome}.{last_output(child)}")
    return status, b"".join(chunks).decode(errors="replace")


def last_output(child: Child) -> str:
    """The end of a message about a failed program."""
    tail = child.tail()
    # A sanitizer ends with a long legend. What went wrong is further up.
    report = re.search(r"^==\d+==ERROR: .*(?:\n.*){0,19}", child.tail(1000), re.MULTILINE)
    tail = report[0] if report else tail
    return f" Its last output:\n{tail}" if tail else " It printed nothing."


def _environment(changes: Mapping[str, str | None]) -> dict[str, str]:
    """A copy: exec can fail while a thread changes the live one, as numpy's import does."""
    merged = {**{name: os.environ.get(name) for name in os.environ}, **changes}
    return {name: value for name, value in merged.items() if value is not None}


def _start_in_group(group: int, command: list[str], **settings: object) -> subprocess.Popen[bytes]:
    if sys.version_info >= (3, 11):
        settings["process_group"] = group
    else:
        settings["preexec_fn"] = lambda: os.setpgid(0, group)
    try:
        return subprocess.Popen(command, **settings)  # type: ignore[call-overload,no-any-return]
    except OSError as error:
        raise MissingDependencyError(
            f"'{command[0]}' could not be started: {error.strerror} ({error.filename}). "
            "Check that it is installed and executable."
        ) from error
