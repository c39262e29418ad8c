"""Reading an upload. It lies in a private folder while it is decoded, and no longer."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

from fastapi import HTTPException, Request
from starlette.concurrency import run_in_threadpool

import cbir

MAX_BYTES = 256 << 20
_SUFFIX = re.compile(
    r"\.(nii(\.gz)?|mgz|mgh|mnc|nrrd|png|jpe?g|tiff?|bmp|webp|zip|tar(\.gz)?|tgz|dcm\.gz)$",
    re.IGNORECASE,
)


async def read_upload(
    request: Request, name: str = "upload", frame: int | None = None
) -> cbir.Slice | cbir.Volume:
    """Read the body of a request as a file. Of its `name`, only a known extension is used."""
    too_large = HTTPException(413, f"{name}: is larger than the limit of {MAX_BYTES >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise too_large
    suffix = _SUFFIX.search(name)
    with tempfile.TemporaryDirectory(prefix="cbir-upload-") as folder:
        path = Path(folder, f"upload{suffix[0] if suffix else ''}")
        with path.open("wb") as file:
            async for chunk in request.stream():
                if file.tell() + len(chunk) > MAX_BYTES:
                    raise too_large
                file.write(chunk)
        try:
            scan = await run_in_threadpool(cbir.read, path, frame)
        except cbir.InputError as error:
            cause = error.cause.replace(str(path), name).replace(" with --frame", "")
            raise cbir.InputError(name, cause) from None
    return replace(scan, origin=replace(scan.origin, label=name))
