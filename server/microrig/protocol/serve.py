"""The server process: its arguments, its descriptors, and how it ends."""

from __future__ import annotations

import _thread
import os
import select
import signal
import sys
import time
from functools import cache

from microrig.protocol.dispatch import Dispatcher
from microrig.protocol.handler import SERVER_SCRIPT
from microrig.protocol.messages import LineSplitter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import NoReturn

    from microrig.protocol.handler import ProjectAPIHandler

_USAGE = """\
usage: microtvm_api_server.py [--read-fd R --write-fd W] [--debug]

Serves microTVM's Project API, on stdin and stdout unless descriptors are given."""

_READ_BYTES = 1 << 16
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_WATCH_INTERVAL_MS = 200
_CLEAN_UP_SEC = 0.5


def main(handler: ProjectAPIHandler, argv: Sequence[str] | None = None) -> None:
    """Serves `handler` until the client goes away. `argv` defaults to the command line."""
    descriptors, debug = _parse_arguments(sys.argv[1:] if argv is None else argv)
    read_fd, write_fd = descriptors or take_standard_streams()
    # Importing logging is slow, so it is set up only for handlers that use it.
    if debug or "logging" in sys.modules:
        import logging

        logging.basicConfig(level="DEBUG" if debug else "INFO", stream=sys.stderr)
    dispatcher = Dispatcher(handler)
    lifetime = _Lifetime(write_fd)
    try:
        try:
            lifetime.start()
            _serve(dispatcher, read_fd, write_fd, debug)
        finally:
            lifetime.is_ending = True
    except (_Stop, ConnectionError):
        pass
    finally:
        try:
            dispatcher.close()
        finally:
            lifetime.finish()


def protect_streams_of_script() -> None:
    """In a server script that will serve on stdio, covers what it prints before calling main."""
    script, *arguments = sys.argv or [""]
    if os.path.basename(script) == SERVER_SCRIPT and set(arguments) <= {"--debug"}:
        take_standard_streams()


@cache
def take_standard_streams() -> tuple[int, int]:
    """Moves stdin and stdout out of reach of prints and child processes, and returns them."""
    try:
        os.fstat(2)
    except OSError:
        os.set_inheritable(os.open(os.devnull, os.O_WRONLY), True)
    read_fd, write_fd = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    sys.stdout.flush()
    sys.stdout = sys.stderr or sys.stdout
    return read_fd, write_fd


def _serve(dispatcher: Dispatcher, read_fd: int, write_fd: int, debug: bool) -> None:
    splitter = LineSplitter()
    while True:
        try:
            data = os.read(read_fd, _READ_BYTES)
        except BlockingIOError:
            select.select([read_fd], [], [])
            continue
        # The last line may lack its newline.
        for line in splitter.feed(data or b"\n"):
            reply = dispatcher.answer(line)
            if debug and reply:
                print(f"<- {line!r:.1000}\n-> {reply!r:.1000}", file=sys.stderr)
            _write_all(write_fd, reply)
        if not data:
            return


def _write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:
            select.select([], [fd], [])


def _parse_arguments(argv: Sequence[str]) -> tuple[tuple[int, int] | None, bool]:
    """By hand, because importing argparse would be a fifth of the server's start."""
    words = (part for word in argv for part in word.split("=", 1))
    found: dict[str, int] = {}
    debug = False
    for word in words:
        if word in ("-h", "--help"):
            print(_USAGE)
            sys.exit(0)
        elif word == "--debug":
            debug = True
        elif word in ("--read-fd", "--write-fd"):
            try:
                found[word] = int(next(words, ""))
                os.set_inheritable(found[word], False)
            except (ValueError, OverflowError, OSError):
                _misuse(f"{word} needs the number of an open file descriptor")
        else:
            _misuse(f"unknown argument {word}")
    if len(found) == 1:
        _misuse("give both --read-fd and --write-fd, or neither")
    return (found["--read-fd"], found["--write-fd"]) if found else None, debug


def _misuse(problem: str) -> NoReturn:
    print(f"{_USAGE}\nerror: {problem}", file=sys.stderr)
    sys.exit(2)


class _Stop(BaseException):
    """Unwinds whatever the handler is doing, so that its clean-up runs."""


class _Lifetime:
    """Interrupts the server on a signal, and when nobody can read its replies any more.

    The end of the input is not enough: in `cat requests | server`, replies are still wanted.
    """

    def __init__(self, write_fd: int) -> None:
        self.is_ending = False
        self._finished = False
        self._write_fd = write_fd
        self._thread = _thread.get_ident()
        self._earlier_handlers: dict[int, object] = {}

    def start(self) -> None:
        try:
            for number in _STOP_SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGTERM:
                    self._earlier_handlers[number] = signal.signal(number, self._stop)
        except ValueError:
            return  # Only the main thread has signals. Whoever runs us in another ends us too.
        _thread.start_new_thread(self._watch, ())

    def finish(self) -> None:
        self._finished = True
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)  # type: ignore[arg-type]

    def _stop(self, number: int, frame: object) -> None:
        if not self.is_ending:
            self.is_ending = True
            raise _Stop

    def _watch(self) -> None:
        # Linux reports a hang-up unasked. macOS does so only to one who asks about writing.
        sleeper, checker = select.poll(), select.poll()
        sleeper.register(self._write_fd, 0)
        checker.register(self._write_fd, select.POLLOUT)
        while not any(events & (select.POLLERR | select.POLLHUP) for _, events in checker.poll(0)):
            if self._finished:
                return
            if any(events & select.POLLNVAL for _, events in sleeper.poll(_WATCH_INTERVAL_MS)):
                return
        if not self.is_ending:
            signal.pthread_kill(self._thread, signal.SIGTERM)
        time.sleep(_CLEAN_UP_SEC)
        if not self._finished:
            os._exit(1)
