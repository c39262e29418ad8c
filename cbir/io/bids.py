"""What the path of a file in a BIDS tree says of it."""

import json
import re
from contextlib import suppress
from pathlib import Path

DESCRIPTION = "dataset_description.json"
# Up to the next entity or the suffix: labels with - or _ break the standard, but are common.
_SUBJECT = re.compile(r"sub-.+?(?=_[a-z]+-|_[A-Za-z][A-Za-z0-9]*\.|\.|$)")
NOT_RAW = {"derivatives", "sourcedata", "code", "stimuli"}
OTHER_FOLDERS = {"func", "dwi", "fmap", "perf", "pet", "meg", "eeg", "ieeg", "mrs", "micr"}
OTHER_SUFFIXES = re.compile(r"_(bold|sbref|dwi|epi|asl|\w*mask|dseg|probseg|angio)\.|_part-phase")


def subject(path: Path) -> str | None:
    """Return the `sub-...` of a file's name, or else of the subject's folder that it lies in."""
    if found := _SUBJECT.match(path.name):
        return found[0]
    folders = (folder.name for folder in path.absolute().parents)
    folder = next((name for name in folders if name != "anat" and not name.startswith("ses-")), "")
    return folder if folder.startswith("sub-") else None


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
