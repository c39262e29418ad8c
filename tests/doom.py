"""Work on an index in a process that is killed on the way."""

import signal
import subprocess
import sys

# Kills itself just before the n-th change that it makes to the disk.
DOOMED = """
import itertools, os, signal, sys
import cbir
from cbir.archive import adding
folder, fatal, work = sys.argv[1:]
adding.COMMIT_BYTES, count = 0, itertools.count(1)
def watch(event, arguments):
    changes = event in ("os.rename", "os.remove") or (event == "open" and "w" in str(arguments[1]))
    if changes and str(arguments[0]).startswith(folder) and next(count) == int(fatal):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
index = cbir.Index(folder)
exec(work)
"""


def doom(folder, fatal, work):
    code = subprocess.run([sys.executable, "-c", DOOMED, folder, str(fatal), work]).returncode
    assert code in (0, -signal.SIGKILL)
    return code != 0
