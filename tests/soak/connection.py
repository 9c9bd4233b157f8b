"""An HTTP/1.1 client that compares a body as it comes, and so keeps none of it."""

import asyncio
import re
from typing import NamedTuple

# One for all connections, since each is done with it before the next read.
BUFFER = memoryview(bytearray(1 << 20))


class WrongAnswerError(Exception):
    pass


class Answer(NamedTuple):
    status: int
    head: str
    body: bytes  # empty if it was compared instead


class Connection(asyncio.BufferedProtocol):
    compared_bytes = 0  # by all connections

    def __init__(self):
        self.answer = None

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, reason):
        self.fail(f"the daemon closed the connection ({reason})")

    def fail(self, what):
        if self.answer and not self.answer.done():
            self.answer.set_exception(WrongAnswerError(f"{self.line}: {what}"))

    def ask(self, line, body=b"", headers="", *, expected=None, start=0, stop=None):
        """Sends a request, and gives a future Answer. A success must be expected[start:stop]."""
        self.line, self.expected, self.at = line, expected, start
        self.stop = len(expected or "") if stop is None else stop
        self.head, self.body, self.left = b"", b"", None
        self.answer = asyncio.get_running_loop().create_future()
        if self.transport.is_closing():
            self.fail("the daemon has closed the connection")
        head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n{headers}\r\n"
        self.transport.write(head.encode() + body)
        return self.answer

    def get_buffer(self, size_hint):
        return BUFFER

    def buffer_updated(self, count):
        data = BUFFER[:count]
        if self.left is None:
            data = self.take_head(data)
        if self.left is not None:
            self.take_body(data)

    def take_head(self, data):
        before = len(self.head)
        self.head += data[:4096]
        head, is_whole, _ = self.head.partition(b"\r\n\r\n")
        if not is_whole:
            return None
        self.head, self.status = head.decode(), int(head[9:12])
        length = re.search(r"\nContent-Length: (\d+)", self.head)
        has_body = length and self.status != 304 and not self.line.startswith("HEAD")
        self.left = int(length[1]) if has_body else 0
        if self.status >= 300:
            self.expected = None
        if self.expected is not None and self.left != self.stop - self.at:
            self.fail(f"{self.left} bytes, and not {self.stop - self.at}")
        return data[len(head) + 4 - before :]

    def take_body(self, data):
        if self.expected is None:
            self.body += data
        elif self.expected.startswith(data, self.at):
            self.at += len(data)
            Connection.compared_bytes += len(data)
        else:
            self.fail(f"a wrong byte among the {len(data)} from {self.at} on")
        self.left -= len(data)
        if self.left < 0:
            self.fail("more bytes than its Content-Length")
        if self.left == 0 and not self.answer.done():
            self.answer.set_result(Answer(self.status, self.head, self.body))
