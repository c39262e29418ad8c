"""Telling diffusion, perfusion, functional and field maps from anatomy, by what they are called."""

import re

NOT_ANATOMY = "is a diffusion, perfusion, functional, phase or field map, not an anatomical scan"

_MAP = re.compile(
    r" (dwi|dti|diffusion|ep2d diff|trace ?w|b ?1000|field ?map(ping)?|b0 ?map|fmap|phasediff"
    r"|perfusion|p?c?asl|r?cb[fv]|bold|fmri) | (e?adc|fa|ph)( map)? $"  # studies are named ADC too
)
_ANATOMY = re.compile(r" (t[12]w?|flair|mp ?rage|pdw?) (?!ph $)")


def is_map(name: str) -> bool:
    """Tell whether a series' description, or a file's name, is that of such a map."""
    words = f" {' '.join(re.findall('[a-z0-9]+', name.casefold()))} "
    return bool(_MAP.search(words)) and not _ANATOMY.search(words)
