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
    """Return the `sub-...` of the subject's folder that a file lies in, or else of its name."""
    folder = _subject_folder(path)
    named = _SUBJECT.match(path.name)
    if folder and (not named or path.name.startswith(f"{folder.name}_")):
        return folder.name
    return named[0] if named else None


def identity(path: Path) -> str | None:
    """Return the subject together with the dataset's name: every dataset has a `sub-01`."""
    if not (name := subject(path)):
        return None
    for parent in path.absolute().parents[:4]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return f"bids:{json.loads((parent / DESCRIPTION).read_bytes())['Name']}:{name}"
    folder = _subject_folder(path)
    return f"bids:{folder.parent.name if folder else ''}:{name}"


def _subject_folder(path: Path) -> Path | None:
    above = (p for p in path.absolute().parents if p.name != "anat" and p.name[:4] != "ses-")
    return folder if (folder := next(above, None)) and folder.name.startswith("sub-") else None


def is_anatomical(path: Path) -> bool:
    """Tell whether a file is an anatomical scan. Files outside BIDS are taken to be."""
    if not path.name.startswith("sub-"):
        return True
    return path.parent.name not in OTHER_FOLDERS and not OTHER_SUFFIXES.search(path.name)
