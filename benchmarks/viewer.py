"""The viewer's latency, and eight clients at once, on an index that benchmarks/scale.py made."""

import re
import secrets
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import cv2
import httpx
import numpy as np
import psutil

import corpus
from corpus import report, seconds

CLIENTS = 8
TOKEN = secrets.token_hex(16)
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


def hammer(address: str, bodies: list[bytes], until: float) -> list[bool]:
    answers = []
    with httpx.Client(base_url=address, headers=HEADERS, timeout=30, trust_env=False) as client:
        for body in cycle(bodies):
            if time.monotonic() > until:
                break
            answers += [
                client.post(f"api/{path}", content=body).is_success for path in ("locate", "search")
            ]
    return answers


def measure(address: str, server: psutil.Process, bodies: list[bytes], duration_s: float) -> None:
    with httpx.Client(base_url=address, headers=HEADERS, timeout=30, trust_env=False) as client:
        for path in ("locate", "search"):
            times = [
                1000
                * seconds(
                    lambda b=body, p=path: client.post(f"api/{p}", content=b).raise_for_status()
                )
                for body in bodies
            ]
            report(f"viewer {path}", median_ms=np.median(times), p95_ms=np.percentile(times, 95))
    with ThreadPoolExecutor(CLIENTS) as pool:
        until, private_mb = time.monotonic() + duration_s, []
        clients = [pool.submit(hammer, address, bodies[i::CLIENTS], until) for i in range(CLIENTS)]
        for _ in range(6):
            time.sleep(duration_s / 6)
            memory = server.memory_info()
            private_mb.append(round((memory.rss - memory.shared) / 1e6))  # without the mapped index
        answers = [answer for client in clients for answer in client.result()]
    report(
        f"{CLIENTS} clients",
        requests=len(answers),
        errors=answers.count(False),
        private_mb=private_mb,
    )


if __name__ == "__main__":
    options = corpus.arguments(__doc__, index=Path("build/scale/1000"), seconds=60.0)
    asked = corpus.queries(corpus.members(options.manifest, options.split, "healthy"), step_mm=32)
    pictures = [cv2.imencode(".png", query.pixels)[1].tobytes() for query in asked]
    with subprocess.Popen(
        ["cbir", "serve", options.index, "--port", "0", "--token", TOKEN],
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            measure(
                re.search(r"http[^\s#]+", process.stdout.readline())[0],
                psutil.Process(process.pid),
                pictures,
                options.seconds,
            )
        finally:
            process.terminate()
