"""Running a native decoder in a helper process: on a damaged stream, some abort their own."""

import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from cbir.core.errors import InputError, reading

T = TypeVar("T")

TIMEOUT_S = 120
_START = "import sys; sys.path[:] = sys.argv[1:]; from cbir.io.isolated import serve; serve()"

_idle: list[Any] = []
os.register_at_fork(after_in_child=_idle.clear)


def isolated(label: object, decode: Callable[..., T], *arguments: object) -> T:
    """Return `decode(*arguments)`. If that kills or hangs its process, only `label` fails."""
    try:
        helper = _idle.pop()
    except IndexError:
        pipe, command = subprocess.PIPE, [sys.executable, "-c", _START, *map(str, sys.path)]
        helper = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    try:
        pickle.dump((str(label), decode, arguments), helper.stdin)
        helper.stdin.flush()
        answer: T = pickle.load(helper.stdout)
    except (EOFError, OSError, pickle.UnpicklingError) as error:
        helper.kill()
        helper.wait()
        raise InputError(label, "is damaged: its decoder crashed on it") from error
    if isinstance(answer, InputError):
        helper.communicate()  # a decoder that has failed may have spoilt its own memory
        raise answer
    _idle.append(helper)
    return answer


def serve() -> None:
    """Be the helper, until standard input is closed."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # decoders print
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold a patient's pixels
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        label, decode, arguments = pickle.load(sys.stdin.buffer)
        signal.alarm(TIMEOUT_S)
        try:
            with reading(label):
                answer = decode(*arguments)
        except InputError as error:
            answer = error
        signal.alarm(0)
        pickle.dump(answer, answers)
        answers.flush()
