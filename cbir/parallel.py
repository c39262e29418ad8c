"""Running one function over many scans: on this machine's cores, or on a Dask cluster."""

import ipaddress
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from cbir.errors import CbirError, InputError, UsageError, needs_extra

A = TypeVar("A")
B = TypeVar("B")

MAX_THREADS = 8  # beyond this they mostly wait for the interpreter: use a cluster
CONNECT_S = 10

_Pool = tuple[Callable[[Any], Any], int]  # what submits an item, and how many run at once


@dataclass(frozen=True)
class Cluster:
    """The address of a Dask scheduler whose workers see the same files by the same paths.

    Off this machine the address must be `tls://`, with certificates in Dask's own configuration,
    unless `insecure` is set.
    """

    address: str
    insecure: bool = False

    def __post_init__(self) -> None:
        if not (self.insecure or self.is_encrypted or is_loopback(self.address)):
            raise UsageError(
                f"{self.address} is not on this machine, so scans would travel unencrypted: "
                "use a tls:// address, or allow it with --insecure"
            )

    @property
    def is_encrypted(self) -> bool:
        """Whether the address asks for TLS."""
        return self.address.startswith("tls://")


def is_loopback(address: str) -> bool:
    """Tell whether a host, with or without a scheme and a port, is this machine's own."""
    with suppress(ValueError):
        host = urlsplit(address if "://" in address else f"//{address}").hostname
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


def each(
    work: Callable[[A], B], items: Iterable[A | InputError], cluster: Cluster | None = None
) -> Iterator[B | InputError]:
    """Yield `work(item)` in order, with few in hand at once. A bad item yields its error."""
    with _threads(work) if cluster is None else _dask(work, cluster) as (submit, width):
        waiting: deque[Any] = deque()
        for item in items:
            waiting.append(submit(item))
            if len(waiting) > 2 * width:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _attempt(work: Callable[[A], B], item: A | InputError) -> B | InputError:
    try:
        return item if isinstance(item, InputError) else work(item)
    except InputError as error:
        return type(error)(error.source, error.cause)  # without the arrays that its traceback holds


@contextmanager
def _threads(work: Callable[[A], B]) -> Iterator[_Pool]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    width = min(cores or 1, MAX_THREADS)
    pool = ThreadPoolExecutor(width)
    try:
        yield (lambda item: pool.submit(_attempt, work, item)), width
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _dask(work: Callable[[A], B], cluster: Cluster) -> Iterator[_Pool]:
    with needs_extra("dask", "--scheduler"):
        import distributed

    try:
        security = distributed.Security(require_encryption=cluster.is_encrypted)
        client = distributed.Client(
            cluster.address, security=security, timeout=CONNECT_S, set_as_default=False
        )
    except (OSError, TypeError, ValueError) as error:
        raise CbirError(
            f"{cluster.address}: no Dask scheduler can be reached there: {error}"
        ) from error
    with client:
        # A task, and not scattered data: it is made again if the worker that holds it dies.
        shared = client.submit(lambda: work, pure=False)
        width = max(sum(client.nthreads().values()), 1)
        try:
            yield (lambda item: client.submit(_attempt, shared, item, pure=False)), width
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise CbirError(f"{cluster.address}: the cluster failed: {error}") from error
