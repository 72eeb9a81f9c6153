"""Passes file descriptors between processes, by way of a ticket that can be pickled.

The sender serves them from a socket that has no file, so a crash leaves nothing behind. A child
that ends before its tickets are claimed hands them to a small process that runs this file, and that
lasts no longer than the child's parent. So this file imports nothing of steppe's.
"""

from __future__ import annotations

import contextlib
import multiprocessing.util
import os
import socket
import subprocess
import sys
import threading
from typing import Any, NamedTuple

_SECRET_BYTES = 16
_PATIENCE_SECONDS = 10
_CHECK_PARENT_SECONDS = 0.5


class Ticket(NamedTuple):
    """Good for one claim. Any local user can reach the address, but none can guess the secret."""

    address: bytes
    secret: bytes


class _Server:
    def __init__(self, listener: socket.socket) -> None:
        self.listener = listener
        self.lock = threading.Lock()
        self.offers: dict[bytes, tuple[int, Any]] = {}

    def answer_one(self) -> None:
        with contextlib.suppress(OSError), self.listener.accept()[0] as client:
            client.settimeout(_PATIENCE_SECONDS)
            secret = client.recv(_SECRET_BYTES)
            with self.lock:
                if offer := self.offers.pop(secret, None):
                    socket.send_fds(client, [b"y"], [offer[0]])
                else:
                    client.send(b"n")

    def answer_all(self) -> None:
        while True:
            self.answer_one()

    def hand_over(self) -> None:
        if (parent := multiprocessing.parent_process()) is None:
            return
        self.lock.acquire()  # for good: whoever is waiting for an answer will ask again
        if not self.offers:
            return
        heir = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, str(self.listener.fileno()), str(parent.pid)],
            pass_fds=[self.listener.fileno(), *(each for each, _ in self.offers.values())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        assert heir.stdin is not None
        with heir.stdin as table:
            table.writelines(f"{key.hex()} {each}\n" for key, (each, _) in self.offers.items())
        heir.returncode = 0  # nobody will wait for it


_server: _Server | None = None
_starting = threading.Lock()


def _forget_parents_server() -> None:
    global _server, _starting
    if _server is not None:
        _server.listener.close()
        _server.offers.clear()
    _server, _starting = None, threading.Lock()


def _hand_over() -> None:
    if _server is not None:
        _server.hand_over()


def _hand_over_at_exit(_: object = None) -> None:
    """After the queues, which pickle their last items at priority -5."""
    multiprocessing.util.Finalize(None, _hand_over, exitpriority=-10)


os.register_at_fork(after_in_child=_forget_parents_server)
multiprocessing.util.register_after_fork(_Server, _hand_over_at_exit)
_hand_over_at_exit()


def _running_server() -> _Server:
    global _server
    with _starting:
        if _server is None:
            listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            listener.settimeout(None)
            listener.bind(f"\0steppe-{os.urandom(_SECRET_BYTES).hex()}")
            listener.listen(socket.SOMAXCONN)
            _server = _Server(listener)
            threading.Thread(target=_server.answer_all, name="steppe sharing", daemon=True).start()
        return _server


def offer(descriptor: int, owner: object) -> Ticket:
    """`owner` keeps the descriptor open, and is held until the ticket is claimed."""
    server, secret = _running_server(), os.urandom(_SECRET_BYTES)
    with server.lock:
        server.offers[secret] = descriptor, owner
    return Ticket(server.listener.getsockname(), secret)


def claim(ticket: Ticket) -> int:
    """A new descriptor, which the caller closes."""
    answer = b""
    while not answer:  # none comes from a sender that is just handing over
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
            client.settimeout(None)
            try:
                client.connect(ticket.address)
            except ConnectionRefusedError:
                raise RuntimeError(
                    "cannot receive a shared tensor: its sender has ended, or is on another machine"
                ) from None
            with contextlib.suppress(ConnectionError):
                client.send(ticket.secret)
                answer, received, _, _ = socket.recv_fds(client, 1, 1)
    if answer == b"n":
        raise RuntimeError("cannot receive a shared tensor twice from one message")
    if not received:
        raise OSError("cannot receive a shared tensor: too many open files. See `ulimit -n`.")
    return received[0]


def _serve_as_heir(listener: int, parent: int) -> None:
    server = _Server(socket.socket(fileno=listener))
    server.listener.settimeout(_CHECK_PARENT_SECONDS)
    for secret, descriptor in map(str.split, sys.stdin):
        server.offers[bytes.fromhex(secret)] = int(descriptor), None
    while server.offers and os.path.exists(f"/proc/{parent}"):
        server.answer_one()


if __name__ == "__main__":
    _serve_as_heir(*map(int, sys.argv[1:]))
