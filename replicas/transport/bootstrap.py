"""How the processes of a job find each other, given only a key-value store that they can all reach."""

import contextlib
import hmac
import os
import pickle
import secrets
import shutil
import socket
import time
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from gclsim_core.ranks.faults import ReplicaError, disagreement, name_replicas
from gclsim_core.ranks.rendezvous import Rendezvous
from replicas.shared_memory.arena import Arena
from replicas.shared_memory.node import NodeMemory
from replicas.transport.placement import ProcessPlacement
from replicas.transport.progress import ProcessTransport
from replicas.transport.resources import allow_open_files, private_folder

__all__ = ["Participant", "Store", "connect"]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.2  # seconds between looks at the store
_CONNECT_SECONDS = 30
_SECRET_BYTES = 32
_KEEPALIVE = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 5}  # A dead machine is noticed in 7 s.


class Store(Protocol):
    """torch.distributed's stores fit. Whoever can write to it can run code in the job's processes."""

    def set(self, key: str, value: bytes, /) -> object: ...

    def get(self, key: str, /) -> bytes | None:
        """For a key that has not been set, either wait for it or return None."""


class Participant(NamedTuple):
    """What one process says of itself."""

    process: int
    ranks: tuple[range, ...]
    """Of every process."""
    configuration: str
    """What all must agree on, for a person to read."""
    node: str
    """Processes that give the same name share memory."""
    host: str
    """Where other nodes can reach it. Nothing listens there unless there are other nodes."""
    cores: int


class _Contact(NamedTuple):
    """What a process publishes, so that the others can check it and connect to it."""

    configuration: str
    node: str
    path: str
    secret: bytes
    """Proves to this process that a caller can read the store."""


def connect(store: Store, name: str, me: Participant, arena: Arena, timeout: float) -> ProcessTransport:
    """Wait for the job's other processes, and give this one a socket to each and its neighbours' arenas."""
    allow_open_files(len(me.ranks))
    deadline = time.monotonic() + timeout
    with contextlib.ExitStack() as temporary, contextlib.ExitStack() as on_failure:
        folder = private_folder()
        temporary.callback(shutil.rmtree, folder, ignore_errors=True)
        path = os.path.join(folder, "socket")
        near = temporary.enter_context(_listen(socket.AF_UNIX, path))
        contact = _Contact(me.configuration, me.node, path, secrets.token_bytes(_SECRET_BYTES))
        contacts = _all_gather(store, name, "contact", me, contact, deadline)
        if len({each.configuration for each in contacts}) > 1:
            raise disagreement({process: each.configuration for process, each in enumerate(contacts)})
        placement = ProcessPlacement(me.ranks, tuple(each.node for each in contacts))
        mesh = _MeshBuilder(me, contacts, arena, temporary, on_failure)
        if len(set(placement.nodes)) > 1:
            family, *_, address = socket.getaddrinfo(me.host, 0, type=socket.SOCK_STREAM)[0]
            far = temporary.enter_context(_listen(family, address))
            addresses = _all_gather(store, name, "address", me, far.getsockname()[:2], deadline)
            mesh.join(
                far, {peer: each for peer, each in enumerate(addresses) if contacts[peer].node != me.node}
            )
        mesh.join(near, {peer: each.path for peer, each in enumerate(contacts) if each.node == me.node})
        memory = NodeMemory(arena, me.process, mesh.files)
        on_failure.pop_all()
    return ProcessTransport(Rendezvous(me.ranks[me.process]), placement, mesh.sockets, memory, me.cores)


def _listen(family: socket.AddressFamily, address: Any) -> socket.socket:
    listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    listener.settimeout(_CONNECT_SECONDS)
    return listener


def _all_gather(
    store: Store, name: str, what: str, me: Participant, value: Any, deadline: float
) -> list[Any]:
    """Every process's value. Process 0 collects them, and publishes them all under one key.

    So that a name can be used again, each entry is unique, and its owner blanks it afterwards.
    """
    prefix = f"gcl-sim/{name}/{what}/"
    mine = pickle.dumps((secrets.token_hex(), value))
    store.set(f"{prefix}{me.process}", mine)
    entries = [b""] * len(me.ranks)
    pause = _FIRST_PAUSE
    try:
        while True:
            expired = time.monotonic() > deadline
            if me.process == 0 or expired:
                entries = [entry or store.get(f"{prefix}{n}") or b"" for n, entry in enumerate(entries)]
            if me.process == 0 and (expired or all(entries)):
                store.set(f"{prefix}all", pickle.dumps(entries))
                break
            if me.process and (published := store.get(f"{prefix}all")) and mine in published:
                entries = pickle.loads(published)
                break
            if store.get(f"{prefix}{me.process}") not in (mine, b"", None):
                raise ReplicaError(f"two processes both joined as replica {me.process}", [me.process])
            if expired:
                if all(entries):  # So process 0 has died, and left its entry behind.
                    entries[0] = b""
                break
            time.sleep(pause)
            pause = min(1.3 * pause, _LONGEST_PAUSE)
    finally:
        store.set(f"{prefix}{me.process}", b"")
    absent = [rank for ranks, entry in zip(me.ranks, entries, strict=False) if not entry for rank in ranks]
    if absent:
        raise ReplicaError(f"{name_replicas(absent)} never joined the group {name!r}", absent)
    return [pickle.loads(entry)[1] for entry in entries if entry]


class _MeshBuilder:
    """Each process calls those before it, and answers those after it. Neighbours also swap arenas."""

    def __init__(
        self,
        me: Participant,
        contacts: list[_Contact],
        arena: Arena,
        temporary: contextlib.ExitStack,
        on_failure: contextlib.ExitStack,
    ) -> None:
        self._me, self._contacts, self._arena = me, contacts, arena
        self._temporary, self._on_failure = temporary, on_failure
        self.sockets: dict[int, socket.socket] = {}
        self.files: dict[int, int] = {}

    def join(self, listener: socket.socket, addresses: Mapping[int, Any]) -> None:
        me = self._me.process
        peers = [peer for peer in addresses if peer != me]
        peer = me
        try:
            for peer in peers:
                if peer < me:
                    self._call(peer, listener.family, addresses[peer])
            while unheard := [each for each in peers if each not in self.sockets]:
                peer = unheard[0]
                self._answer(self._on_failure.enter_context(listener.accept()[0]))
            for peer in peers:
                if listener.family == socket.AF_UNIX:
                    socket.send_fds(self.sockets[peer], [b"!"], [self._arena.file])
                else:
                    _tune(self.sockets[peer])
            for peer in peers if listener.family == socket.AF_UNIX else ():
                [self.files[peer]] = socket.recv_fds(self.sockets[peer], 1, 1)[1]
                self._temporary.callback(os.close, self.files[peer])
        except (OSError, ValueError) as error:
            ranks = self._me.ranks[peer]
            raise ReplicaError(
                f"{name_replicas(self._me.ranks[me])} could not connect to {name_replicas(ranks)} at "
                f"{addresses[peer]} ({error}); it has died, or a firewall is in the way",
                ranks,
            ) from None

    def _call(self, peer: int, family: socket.AddressFamily, address: Any) -> None:
        line = self.sockets[peer] = self._on_failure.enter_context(socket.socket(family))
        line.settimeout(_CONNECT_SECONDS)
        line.connect(address)
        line.sendall(self._contacts[peer].secret + self._me.process.to_bytes(4))

    def _answer(self, line: socket.socket) -> None:
        """A caller that does not know the secret is dropped before anything that it sent is unpickled."""
        line.settimeout(_CONNECT_SECONDS)
        hello = b""
        with contextlib.suppress(OSError):
            hello = line.recv(_SECRET_BYTES + 4)
        if hmac.compare_digest(hello[:-4], self._contacts[self._me.process].secret):
            self.sockets[int.from_bytes(hello[-4:])] = line
        else:
            line.close()


def _tune(line: socket.socket) -> None:
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):  # macOS lacks the first.
            line.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
