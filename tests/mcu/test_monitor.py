import binascii
import re
import signal
import struct
import sys
from os import kill

from hypothesis import given
from hypothesis import strategies as st

from microrig.platforms.mcu.console import Console
from microrig.transport.process import Child
from tests.support import command
from tests.support.processes import eventually


def frame(kind, body):
    def doubled(data):
        return data.replace(b"\xff", b"\xff\xff")

    sent = b"\xff\xfd" + doubled(struct.pack("<IHB", len(body) + 3, 0, kind) + body)
    return sent + doubled(struct.pack("<H", binascii.crc_hqx(sent, 0xFFFF)))


STREAM = b"".join(
    [
        b"boot v1\r\nno newline\xfe",
        frame(2, b""),
        frame(3, b"two\nlines \xff"),
        frame(2, b"fault: a repeat of the log"),
        frame(0x10, b"\n" * 252),
        frame(3, b"damaged").replace(b"dam", b"dim"),
        frame(3, b"cut short")[:9],
        frame(3, "h\u00e9llo \x1b[2J".encode()),
    ]
)
LINES = [
    *("boot v1", "no newline", "[the runtime started]", "two", r"lines \xff"),
    *("[a damaged frame]", "h\u00e9llo \\x1b[2J"),
]


@given(st.integers(1, len(STREAM)))
def test_logs_and_plain_text_come_out_however_the_bytes_arrive(piece):
    console = Console()
    pieces = (STREAM[start : start + piece] for start in range(0, len(STREAM), piece))
    assert [line for data in pieces for line in console.feed(data)] == LINES


@given(st.lists(st.sampled_from([b"\xff", b"\xfd", b"\0\0\0"]) | st.binary(max_size=9)))
def test_no_noise_hides_the_next_log_or_reaches_the_terminal(noise):
    lines = Console().feed(b"".join(noise) + b"\xfe" + frame(3, b"after"))
    assert lines[-1] == "after"
    assert not re.search("[\0-\x08\n-\x1f]", "".join(lines))


def test_monitor_stamps_each_line_and_stops_at_ctrl_c(built, cable):
    options = ["-O", "flash_runner=none", "-O", f"port={cable.path}"]
    with Child([sys.executable, "-m", "microrig", "monitor", built("mps2-an386"), *options]) as job:
        eventually(lambda: "Listening" in job.tail())
        cable.board.write(b"prompt> " + frame(3, b"sensor ready"), 5)
        eventually(lambda: "sensor ready" in job.tail())
        kill(job.pid, signal.SIGINT)
        assert job.wait(60) == 0
        stamp = r"\d\d:\d\d:\d\d\.\d{3}  "
        assert re.search(f"{stamp}prompt> \n{stamp}sensor ready$", job.tail())


def test_monitor_shows_an_emulated_board_starting(built):
    printed = command.microrig("monitor", built("riscv32-virt"), "--duration", 3).stdout
    assert [line[14:] for line in printed.splitlines()] == ["[the runtime started]"]
