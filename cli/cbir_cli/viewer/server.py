"""Starting the viewer."""

import secrets
import socket
import sys
import webbrowser
from pathlib import Path
from urllib.parse import quote

import uvicorn

import cbir
from cbir.api.demo import SAMPLES, sample
from cbir.core.cluster import is_loopback
from cbir.core.options import DEFAULT_METHOD
from cbir_cli.output import say
from cbir_cli.viewer import pictures
from cbir_cli.viewer.api import create_app

MIN_TOKEN_LENGTH = 16


def run(folder: Path | None, host: str, port: int, token: str | None, browser: bool) -> None:
    """Serve until interrupted."""
    name = f"[{host}]" if ":" in host else host
    if not is_loopback(name) and len(token or "") < MIN_TOKEN_LENGTH:
        raise cbir.UsageError(
            f"serving on {host} opens the index to other machines: "
            f"give --token, or CBIR_TOKEN, of at least {MIN_TOKEN_LENGTH} characters"
        )
    index = None if folder is None else cbir.Index(folder)
    if index:
        token = token or secrets.token_urlsafe(24)  # other users can reach loopback too
        say(f"{folder}: {len(index.scans)} volumes")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise cbir.CbirError(
            f"cannot listen on {name}:{port} ({error.strerror}): try another --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _warm_up(index)
    address = f"http://{name}:{listener.getsockname()[1]}/" + (
        f"#token={quote(token)}" if token else ""
    )
    print(f"The viewer is at {address} (Ctrl-C stops it)", flush=True)
    if browser and sys.stdout.isatty():
        webbrowser.open(address)
    uvicorn.Server(uvicorn.Config(create_app(index, token), log_level="warning")).run([listener])


def _warm_up(index: cbir.Index | None) -> None:
    """Load the network, the atlas and the index, so that the first query is quick too."""
    for name in SAMPLES:
        image = sample(name)
        pictures.of_location(cbir.locate(image))
        if index and index.method == DEFAULT_METHOD:
            cbir.search(image, index)
