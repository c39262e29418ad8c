"""Exact vectors in a flat FAISS index: bytes, packed bits or floats."""

import io
from typing import Any, Literal

import faiss
import numpy as np
from numpy.typing import NDArray

from cbir_indexes.files import Bytes

Kind = Literal["bytes", "bits", "floats"]


def serialise(kind: Kind, blocks: list[NDArray[Any]]) -> Bytes:
    """Return the FAISS file of these (n, d) blocks, one after another."""
    width = blocks[0].shape[1]
    if kind == "bits":
        binary = faiss.IndexBinaryFlat(8 * width)
        for block in blocks:
            binary.add(block)
        return file_of(binary, faiss.write_index_binary)
    direct = faiss.ScalarQuantizer.QT_8bit_direct
    index = faiss.IndexScalarQuantizer(width, direct) if kind == "bytes" else faiss.IndexFlat(width)
    for block in blocks:
        index.add_sa_codes(np.ascontiguousarray(block).view(np.uint8))
    return file_of(index)


def file_of(index: Any, write: Any = faiss.write_index) -> Bytes:
    """Return the file of any FAISS index.

    `faiss.serialize_index` fails once SimpleITK is imported, which takes over its SWIG vector type.
    """
    file = io.BytesIO()
    write(index, faiss.PyCallbackIOWriter(file.write))
    return np.frombuffer(file.getbuffer(), np.uint8)


def view(kind: Kind, file: Bytes) -> NDArray[Any]:
    """Return the (n, d) vectors of a FAISS file without copying them. FAISS trusts its header."""
    reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(file), file.size)
    index = faiss.read_index_binary(reader) if kind == "bits" else faiss.read_index(reader)
    codes = file[file.size - index.ntotal * index.code_size :].reshape(-1, index.code_size)
    return codes.view(np.float32) if kind == "floats" else codes
