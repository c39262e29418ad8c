"""A Dask cluster as the place to run work."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import call
from urllib.parse import urlsplit

from cbir.core.errors import CbirError, UsageError, needs_extra
from cbir.core.workers import Pool, Work

CONNECT_S = 10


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

    @contextmanager
    def pool(self, work: Work) -> Iterator[Pool]:
        """Connect, and send the work."""
        with needs_extra("dask", "--scheduler"):
            import distributed

        try:
            # Never False, which would override a site's own `require-encryption`.
            security = distributed.Security(require_encryption=self.is_encrypted or None)
            client = distributed.Client(
                self.address, security=security, timeout=CONNECT_S, set_as_default=False
            )
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise CbirError(
                f"{self.address}: no Dask scheduler can be reached there: {error}"
            ) from error
        with client:
            # A task, and not scattered data: it is made again if the worker that holds it dies.
            shared = client.submit(lambda: work, pure=False)
            width = max(sum(client.nthreads().values()), 1)
            try:
                yield (lambda item: client.submit(call, shared, item, pure=False)), width
            except (distributed.KilledWorker, distributed.CancelledError) as error:
                raise CbirError(f"{self.address}: the cluster failed: {error}") from error


def is_loopback(address: str) -> bool:
    """Tell whether a host, with or without a scheme and a port, is this machine's own."""
    with suppress(ValueError):
        host = urlsplit(address if "://" in address else f"//{address}").hostname
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False
