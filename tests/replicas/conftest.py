import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import replicas
from replicas import own_processes


@pytest.fixture(scope="package")
def packed():
    """Six replicas on three actors, for tests that may hurt them."""
    with replicas.launch(replicas=6, actors=3, patience=0.5) as cluster:
        yield cluster


@pytest.fixture(params=["local", "ray"])
def either(request):
    if request.param == "ray":
        yield request.getfixturevalue("packed")
    else:
        with replicas.launch(replicas=6, backend="local", patience=0.5) as cluster:
            yield cluster


class Store(dict):
    set = dict.__setitem__


@pytest.fixture(params=[1, 3], ids=["one node", "three nodes"])
def run_members(request, monkeypatch):
    """Runs members as threads, with real sockets between them. Gives each one's result or ReplicaError."""
    here, store = threading.local(), Store()
    monkeypatch.setattr(own_processes.socket, "gethostname", lambda: here.name)

    def run(function, size=5):
        def member(rank):
            here.name = f"node {rank % request.param}"
            try:
                with replicas.join("job", rank, size, "pod16", store=store, host="127.0.0.1") as comm:
                    return function(comm)
            except replicas.ReplicaError as error:
                return error

        with ThreadPoolExecutor(size) as pool:
            return list(pool.map(member, range(size)))

    return run
