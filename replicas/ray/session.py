"""Getting a Ray to run on: the caller's own, one at an address, or a private and quiet one."""

import atexit
import contextlib
import logging
import os
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gclsim_core.errors import InputError
from replicas.ray.environment import variables_set
from replicas.ray.forks import disown_ray
from replicas.ray.head import ClusterError, PrivateHead
from replicas.transport.resources import allow_open_files

__all__ = ["RaySession", "accepts_connections", "loopback_address", "ray_is_initialized", "ray_session"]

_ANSWER_SECONDS = 10
_CONNECT_SECONDS = 3.5  # long enough for TCP to try three times
_LOOK_SECONDS = 1
_GIVE_UP_SECONDS = 30  # A head with fault tolerance may come back.
_RAY_FILES = 160
_MAPPED = "::ffff:"  # IPv6's way to write an IPv4 address, which gRPC accepts with or without IPv6
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])  # RFC 9113, 3.4


class RaySession:
    """This process's one connection to Ray. If we made it, it lasts as long as any cluster uses it."""

    def __init__(self, address: str | None) -> None:
        address = (address or os.environ.get("RAY_ADDRESS") or "local").strip()
        self.users = 0
        self._ours = not ray_is_initialized()
        self.private = self._ours and address == "local"
        self._process = os.getpid()
        self._closed = threading.Event()
        self._closing = threading.RLock()
        self._head_lost = False
        with contextlib.ExitStack() as stack:
            if self.private:
                _start_private(stack)
            elif self._ours:
                _join(address)
            self._identity = _identity()
            through_client = self._ours and "://" in address
            self._head = _split(address if through_client else _head_address())
            self._cleanup = stack.pop_all()
        atexit.register(self.close)
        if self._ours or not _ray().util.client.ray.is_connected():  # A client may not reach the head itself.
            threading.Thread(target=self._watch_head, name="gcl head watch", daemon=True).start()

    @property
    def connected(self) -> bool:
        """False once Ray has gone. Any call to Ray would then block, or start a new and noisy one."""
        return not self._head_lost and not self.is_inherited and self._is_current()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that connected. Ray's threads are not in it."""
        return os.getpid() != self._process

    def check(self) -> None:
        """Raise unless Ray is still there."""
        if self._head_lost and (self._closed.is_set() or self._is_current()):
            host, port = self._head
            raise ClusterError(f"the head of the Ray cluster, at {host}:{port}, has gone; launch again")
        if not self.connected:
            raise ClusterError("the Ray that this cluster ran on has been shut down; launch another cluster")

    def close(self) -> None:
        if not self.is_inherited:
            with self._closing, self._cleanup:
                self._closed.set()
                atexit.unregister(self.close)
                if self._ours and self._is_current():
                    _ray().shutdown()

    def _is_current(self) -> bool:
        return ray_is_initialized() and _identity() == self._identity

    def _watch_head(self) -> None:
        """A minute after its head has gone, Ray ends every process that is still connected."""
        last_heard = time.monotonic()
        while not self._closed.wait(_LOOK_SECONDS):
            self._head_lost = not accepts_connections(self._head)
            if not self._head_lost:
                last_heard = time.monotonic()
            elif time.monotonic() - last_heard > _GIVE_UP_SECONDS:
                self.close()


_lock = threading.RLock()
_current: RaySession | None = None
os.register_at_fork(after_in_child=lambda: disown_ray() if _current else None)


@contextlib.contextmanager
def ray_session(address: str | None = None, processes: int = 1) -> Iterator[RaySession]:
    """Keep this process connected to Ray."""
    global _current
    if _current and _current.is_inherited:
        raise ClusterError(
            "this process was forked from one that has a cluster on Ray, and Ray cannot work in it; use "
            'backend="local", or multiprocessing\'s "spawn" start method'
        )
    allow_open_files(processes, extra=_RAY_FILES)
    with _lock:
        if _current and not _current.connected:
            _current.close()
            _current = None
        if ray_is_initialized() and address and address not in ("auto", "local"):
            _check_is_joined(address)
        session = _current = _current or RaySession(address)
        session.users += 1
    try:
        yield session
    finally:
        with _lock:
            session.users -= 1
            if not session.users:
                session.close()
                if _current is session:
                    _current = None


def accepts_connections(address: tuple[str, int]) -> bool:
    """A machine's kernel accepts a connection however busy it is, so a slow one is not taken for lost."""
    with contextlib.suppress(OSError), socket.create_connection(address, _CONNECT_SECONDS):
        return True
    return False


def loopback_address(address: str) -> str:
    """Given "127.0.0.1", Ray would look for this machine's outward address and call that instead."""
    return address.replace("127.0.0.1", f"[{_MAPPED}127.0.0.1]")


def _ray() -> Any:
    """Importing Ray takes as long as starting a head does, and it sets variables of its own."""
    if "ray" not in sys.modules:
        with variables_set({}):
            import ray  # noqa: F401
    return sys.modules["ray"]


def ray_is_initialized() -> bool:
    return "ray" in sys.modules and _ray().is_initialized()


def _identity() -> tuple[str, str]:
    context = _ray().get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _head_address() -> str:
    return _ray().get_runtime_context().gcs_address


def _check_is_joined(address: str) -> None:
    current = _head_address()
    if "://" not in address and _split(address)[1] != _split(current)[1]:
        raise ClusterError(f"cannot join {address}: this process is already on the Ray at {current}")


def _start_private(cleanup: contextlib.ExitStack) -> None:
    token = {"RAY_AUTH_TOKEN": _users_token() or secrets.token_hex(32)}
    head = cleanup.enter_context(contextlib.closing(PrivateHead(token)))
    _ray()
    cleanup.callback(_forget_token)
    address = loopback_address(head.address())
    with variables_set(token):
        _forget_token()
        _connect(address, private=True)


def _users_token() -> str | None:
    """So that the user's own `ray status` and the like work on a private Ray too."""
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    return os.environ.get("RAY_AUTH_TOKEN") or (path.read_text().strip() if path.exists() else None)


def _forget_token() -> None:
    """Ray reads a token once in each process, and the next cluster's may be another."""
    _ray()._raylet.AuthenticationTokenLoader.instance().reset_cache()


def _connect(address: str, private: bool = False) -> None:
    """Replicas' output and faults come by our own reports, so Ray's logs are not wanted."""
    ray = _ray()

    class SameEnvironment(ray.job_config.JobConfig):  # type: ignore[name-defined]
        """Under `uv run`, Ray would build an environment for each worker. A private Ray's can share ours."""

        def set_runtime_env(self, runtime_env: Any, validate: bool = False) -> None:
            super().set_runtime_env(None)

    settings = {}
    if "://" not in address:
        # Ray would put the working folder first on its workers' path, where a topology.py would hide ours.
        searched = os.getcwd() in map(os.path.abspath, sys.path)
        kind = SameEnvironment if private else ray.job_config.JobConfig
        settings["job_config"] = kind(_client_job=not searched)
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        with variables_set({}):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **settings)
    except BaseException:
        ray.shutdown()
        raise
    # Ray's own handler would print a native stack trace whenever a notebook's kernel is stopped.
    if on_terminate is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)


def _join(address: str) -> None:
    ray = _ray()
    try:
        find_address = ray._private.services.get_ray_address_from_environment
        _check_speaks_grpc(find_address(address, None) if address == "auto" else address)
        _connect(address)
    except (OSError, RuntimeError, ImportError, ray.exceptions.RayError) as error:
        if isinstance(error, ImportError) and "://" in address:
            raise ClusterError(f'an address like {address} needs `pip install "ray[client]"`') from None
        raise ClusterError(
            f"no Ray cluster answers at {address} ({str(error).strip() or type(error).__name__}); give the "
            "HOST:PORT that `ray start --head` printed, or no address and no RAY_ADDRESS to run here"
        ) from None


def _split(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme in ("", "ray") and parts.hostname and parts.port:
            return parts.hostname.removeprefix(_MAPPED), parts.port
    raise InputError(f"a Ray address is HOST:PORT, ray://HOST:PORT or auto, not {address!r}")


def _check_speaks_grpc(address: str) -> None:
    """Ray retries for minutes, so first see that something there speaks gRPC's transport."""
    with socket.create_connection(_split(address), _ANSWER_SECONDS) as line:
        if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
            line.sendall(_HTTP2_GREETING)
            if line.recv(9)[3:4] != b"\x04":
                raise ConnectionError("something else listens there")
