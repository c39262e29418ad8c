"""What the path of a file in a BIDS tree says of it."""

import json
import re
from contextlib import suppress
from pathlib import Path

DESCRIPTION = "dataset_description.json"
NOT_RAW = {"derivatives", "sourcedata", "code", "stimuli"}
OTHER_FOLDERS = {"func", "dwi", "fmap", "perf", "pet", "meg", "eeg", "ieeg", "mrs", "micr"}
OTHER_SUFFIXES = re.compile(r"_(bold|sbref|dwi|epi|asl|\w*mask|dseg|probseg|angio)\.|_part-phase")


def subject(path: Path) -> str | None:
    """Return the `sub-...` of a file's name, or else of its nearest such folder."""
    names = (re.match(r"sub-[A-Za-z0-9+]+", part) for part in path.absolute().parts[:-5:-1])
    return next((name[0] for name in names if name), None)


def identity(path: Path) -> str | None:
    """Return the subject together with the dataset's name: every dataset has a `sub-01`."""
    if not (name := subject(path)):
        return None
    for folder in path.absolute().parents[:4]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return f"bids:{json.loads((folder / DESCRIPTION).read_bytes())['Name']}:{name}"
    return f"bids::{name}"


def is_anatomical(path: Path) -> bool:
    """Tell whether a file is an anatomical scan. Files outside BIDS are taken to be."""
    if not path.name.startswith("sub-"):
        return True
    return path.parent.name not in OTHER_FOLDERS and not OTHER_SUFFIXES.search(path.name)
