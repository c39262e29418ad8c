"""What the path of a file, in a BIDS tree or named as if in one, says of it."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from cbir.core.identity import Identity, canonical, is_placeholder
from cbir.io import containers

DESCRIPTION = "dataset_description.json"
NOT_RAW = {"derivatives", "sourcedata", "code", "stimuli"}
OTHER_FOLDERS = {"func", "dwi", "fmap", "perf", "pet", "meg", "eeg", "ieeg", "mrs", "micr"}
OTHER_SUFFIXES = re.compile(r"_(bold|sbref|dwi|epi|asl|\w*mask|dseg|probseg|angio)\.|_part-phase")
# Up to the next entity or the suffix: labels with - or _ break the standard, but are common.
_SUBJECT = re.compile(r"sub-.+?(?=_[a-z]+-|_[A-Za-z][A-Za-z0-9]*\.|\.|$)")
_SESSION = re.compile(r"(?<![^\W_])ses-([^\W_]+)")
_STOCK_NAME = re.compile(
    r"todo.*|.*name of the.*|(my |new |the )?(untitled|bids|example|raw ?data|study|dataset|\W)+",
    re.IGNORECASE,
)


def subject(path: Path) -> str | None:
    """Return the `sub-...` of the subject's folder that a file lies in, or else of its name."""
    folder = _subject_folder(path)
    named = _SUBJECT.match(path.name)
    if folder and (not named or path.name.startswith(f"{folder.name}_")):
        return canonical(folder.name)
    return canonical(named[0]) if named else None


def session(path: Path) -> str | None:
    """Return the label of a file's session, without `ses-`."""
    found = _SESSION.findall("/".join(path.parts[-3:]))
    return found[-1] if found else None


def identity(path: Path) -> Identity | None:
    """Return the subject together with their dataset: every dataset has a `sub-01`.

    A dataset goes by its name or, if it has none of its own, by its folder.
    """
    if not (name := subject(path)):
        return None
    root = Path(os.path.abspath(_subject_folder(path) or path)).parent  # noqa: PTH100
    dataset = os.fspath(root)
    with suppress(Exception), containers.open_file(root / DESCRIPTION) as file:
        title = json.load(file)["Name"].strip()
        dataset = dataset if is_placeholder(title) or _STOCK_NAME.fullmatch(title) else title
    return Identity(f"bids:{name}", (("dataset", dataset),))


def _subject_folder(path: Path) -> Path | None:
    above = (p for p in path.absolute().parents if p.name != "anat" and p.name[:4] != "ses-")
    return folder if (folder := next(above, None)) and folder.name.startswith("sub-") else None


def is_anatomical(path: Path) -> bool:
    """Tell whether a file is an anatomical scan. Files outside BIDS are taken to be."""
    if not path.name.startswith("sub-"):
        return True
    return path.parent.name not in OTHER_FOLDERS and not OTHER_SUFFIXES.search(path.name)
