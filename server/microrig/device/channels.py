"""Three ways to exchange a packet for its reply: plain frames, the reliable link, raw bytes."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from time import monotonic
from typing import NamedTuple

from microrig.device.line import Line
from microrig.device.messages import (
    IDLE,
    MAX_MESSAGE_BYTES,
    Kind,
    Message,
    MessageDecoder,
    Terms,
    encode_message,
)
from microrig.device.packets import HEADER, BadReplyError, Code
from microrig.device.reliable import MAX_FRAGMENT_BYTES, ReliableSender
from microrig.errors import LinkError

#: What `exchange` returns for a copy answer whose data went `into` the caller's buffer.
COPIED = HEADER.pack(4, Code.COPY_ANSWER)
#: The packet header and tensor in front of a copy's data.
COPY_HEADER_BYTES = 60

_NOTHING = memoryview(b"")


class Patience(NamedTuple):
    #: For a call's result.
    call_sec: float
    #: For anything that a device answers at once.
    silence_sec: float


class Channel(ABC):
    name: str
    #: The most data that one copy should carry. None: ask the firmware.
    upload_bytes: int | None = None
    download_bytes: int | None = None

    def __init__(self, line: Line, patience: Patience) -> None:
        self.line = line
        self._patience = patience
        self._unusable: str | None = None
        #: The link failed in mid-exchange. A fault of the firmware does not count.
        self.lost = False

    @property
    def usable(self) -> bool:
        return self._unusable is None

    @property
    def retransmissions(self) -> int:
        return 0

    def exchange(
        self, packet: bytes, data: memoryview = _NOTHING, into: memoryview = _NOTHING
    ) -> bytes:
        """Sends `packet` and then `data`, and returns the reply."""
        if self._unusable is not None:
            raise LinkError(f"{self._unusable}. Connect again.")
        # Whatever interrupts an exchange, Ctrl-C included, leaves its reply on the line.
        self._unusable = f"The session ended while {self.line.phase}"
        self.line.fault = None
        try:
            reply = self._exchange(packet, data, into)
        except LinkError:
            self.lost = True
            raise
        self._unusable = None
        if into and reply[: HEADER.size] == HEADER.pack(4 + len(into), Code.COPY_ANSWER):
            if len(reply) != HEADER.size + len(into):
                raise BadReplyError("its length is wrong")
            into[:] = memoryview(reply)[HEADER.size :]
            return COPIED
        return reply

    def close(self) -> None:
        self._unusable = "The device has been closed"
        self.line.link.close()

    @abstractmethod
    def _exchange(self, packet: bytes, data: memoryview, into: memoryview) -> bytes: ...

    def _seconds_for(self, packet: bytes) -> float:
        is_call = packet[8] == Code.CALL
        return self._patience.call_sec if is_call else self._patience.silence_sec


class _FramedChannel(Channel):
    def __init__(self, line: Line, patience: Patience, session: int, decoder: MessageDecoder):
        super().__init__(line, patience)
        self._session = session
        self._decoder = decoder

    def _messages(self, data: bytes) -> Iterator[Message | None]:
        for message in self._decoder.feed(data):
            if message and message.kind == Kind.LOG:
                self.line.log(message.body)
            elif message and message.kind == Kind.TERMINATE:
                raise self.line.terminated(message.body)
            else:
                yield message


class PlainChannel(_FramedChannel):
    """microTVM's own protocol, in which any damage ends the session."""

    name = "plain"

    def _exchange(self, packet: bytes, data: memoryview, into: memoryview) -> bytes:
        seconds = self._seconds_for(packet)
        until = monotonic() + seconds
        self.line.write(encode_message(self._session, Kind.PACKET, packet + data), until)
        reply = None
        while reply is None:
            received = read_for(self.line, self._decoder, until)
            for message in self._messages(received):
                if message is None:
                    raise LinkError(
                        f"A damaged frame arrived while {self.line.phase}, and this link cannot "
                        "send it again. Check the cable and the baud rate, and connect again."
                    )
                if message[:2] == (self._session, Kind.PACKET):
                    reply = message.body
            if reply is None and monotonic() >= until:
                raise self.line.stalled(f"no reply came in {seconds:g} s")
        return reply


def read_for(line: Line, decoder: MessageDecoder, until: float) -> bytes:
    # Other servers' handlers often wait for every byte that is asked of them.
    return line.read(until) if line.link.ours else line.read(until, decoder.missing)


class ReliableChannel(_FramedChannel):
    name = "reliable"
    download_bytes = MAX_FRAGMENT_BYTES

    _SHORTEST_POLL_SEC = 0.02
    _LONGEST_POLL_SEC = 1.0

    def __init__(
        self, line: Line, patience: Patience, session: int, decoder: MessageDecoder, terms: Terms
    ) -> None:
        super().__init__(line, patience, session, decoder)
        self._sender = ReliableSender(session, terms.receive_window)
        self._first_poll_sec = self._SHORTEST_POLL_SEC
        self._known_losses = 0
        self.upload_bytes = terms.packet_bytes - COPY_HEADER_BYTES

    @property
    def retransmissions(self) -> int:
        return self._sender.retransmissions

    def _exchange(self, packet: bytes, data: memoryview, into: memoryview) -> bytes:
        outgoing = self._sender.begin(packet + data)
        while self._sender.answer is None:
            outgoing = self._deliver(outgoing, self._seconds_for(packet))
        return self._sender.answer

    def _deliver(self, outgoing: bytes, reply_sec: float) -> bytes:
        """Sees one fragment through. Returns the next, or b"" once there is an answer."""
        sender, silence_sec = self._sender, self._patience.silence_sec
        fragment, start = sender.fragments, monotonic()
        poll_sec, garbled = self._first_poll_sec, False
        while True:
            # Garbled bytes may have been the word that the call had begun.
            working = sender.delivered or (garbled and sender.on_last_fragment)
            seconds = reply_sec if working else silence_sec
            if monotonic() >= start + seconds:
                raise self.line.stalled(f"no reply came in {seconds:g} s")
            if outgoing:
                self.line.write(outgoing, monotonic() + silence_sec)
            received = read_for(
                self.line, self._decoder, min(start + seconds, monotonic() + poll_sec)
            )
            if not received:
                outgoing, poll_sec = sender.poll(), min(2 * poll_sec, self._LONGEST_POLL_SEC)
                continue
            messages = list(self._messages(received))
            outgoing = b"".join(sender.receive(message) for message in messages if message)
            if sender.answer is not None or sender.fragments != fragment:
                self._note_round_trip(monotonic() - start, poll_sec)
                return outgoing
            suspicious = None in messages or self._decoder.unexplained > 0
            garbled = (garbled or suspicious) and not outgoing
            quiet_work = sender.delivered and not suspicious and not outgoing
            poll_sec = self._LONGEST_POLL_SEC if quiet_work else self._first_poll_sec

    def _note_round_trip(self, seconds: float, poll_sec: float) -> None:
        """Learns the line's pace, but not from a call's work or from a loss."""
        lost = self._sender.retransmissions != self._known_losses
        self._known_losses = self._sender.retransmissions
        wanted = 0.0 if lost or self._sender.delivered else min(2 * seconds, poll_sec)
        self._first_poll_sec = max(self._SHORTEST_POLL_SEC, 0.9 * self._first_poll_sec, wanted)


class RawChannel(Channel):
    """No frames: each message is its kind, a u64 length, and that many bytes."""

    name = "raw"
    upload_bytes = download_bytes = 64 << 20

    _PREFIX = struct.Struct("<BQ")
    _PACKET = bytes([Kind.PACKET])

    def __init__(self, line: Line, patience: Patience) -> None:
        super().__init__(line, patience)
        self._unread = b""

    def _exchange(self, packet: bytes, data: memoryview, into: memoryview) -> bytes:
        seconds = self._seconds_for(packet)
        until = monotonic() + seconds
        self.line.write(self._PACKET + packet, until)
        if data:
            self.line.write(data, until)
        try:
            return self._receive(into, until)
        except TimeoutError:
            raise self.line.stalled(f"no reply came in {seconds:g} s") from None

    def _receive(self, into: memoryview, until: float) -> bytes:
        while True:
            self._fill(self._PREFIX.size, until)
            kind, length = self._PREFIX.unpack_from(self._unread)
            if kind not in _RAW_KINDS or length > MAX_MESSAGE_BYTES + 4:
                raise self.line.terminated() if kind == IDLE[0] else BadReplyError("stray bytes")
            if into and kind == Kind.PACKET and length == 4 + len(into):
                self._fill(1 + HEADER.size, until)
                if HEADER.unpack_from(self._unread, 1)[1] == Code.COPY_ANSWER:
                    self._unread = self._unread[1 + HEADER.size :]
                    self._stream(into, until)
                    return COPIED
            end = self._PREFIX.size + length
            self._fill(end, until)
            message, self._unread = self._unread[1:end], self._unread[end:]
            if kind == Kind.PACKET:
                return message
            if kind == Kind.TERMINATE:
                raise self.line.terminated(message[8:])
            self.line.log(message[8:])
            if monotonic() >= until:
                raise TimeoutError

    def _fill(self, size: int, until: float) -> None:
        if not self._unread:
            self._unread = self.line.read(until)
        if len(self._unread) < size:
            buffer = bytearray(size)
            self._stream(memoryview(buffer), until)
            self._unread = bytes(buffer)

    def _stream(self, into: memoryview, until: float) -> None:
        filled = min(len(into), len(self._unread))
        into[:filled], self._unread = self._unread[:filled], self._unread[filled:]
        while filled < len(into):
            if not (size := self.line.read_into(into[filled:], until)):
                raise TimeoutError
            filled += size


_RAW_KINDS = frozenset({Kind.PACKET, Kind.LOG, Kind.TERMINATE})
