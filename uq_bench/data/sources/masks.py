"""Detection of segmentation masks stored next to the images that they annotate."""

import re
from collections.abc import Sequence
from pathlib import Path

MASK_WORD = "(?:masks?|seg|segmentations?|gt)"
MASK_DIRECTORY = re.compile(MASK_WORD, re.IGNORECASE)
MASK_AFFIX = re.compile(rf"^{MASK_WORD}[ _.-]|[ _.-]{MASK_WORD}(?:[ _-]?\d+)?$", re.IGNORECASE)
MASK_SUBSTRINGS = ("mask", "seg", "gt")


def find_masks(paths: Sequence[Path]) -> set[Path]:
    """Return those of `paths` that are named as the mask of another one.

    `x_mask.png` or `mask_x.png` beside `x.jpg`; `masks/x.png` beside `x.jpg` or `images/x.jpg`.
    """
    joined_paths = "\n".join(map(str, paths)).lower()
    if not any(substring in joined_paths for substring in MASK_SUBSTRINGS):
        return set()
    in_mask_directory = {path for path in paths if MASK_DIRECTORY.fullmatch(path.parent.name)}
    images = [path for path in paths if path not in in_mask_directory]
    stems = {(path.parent, path.stem) for path in images}
    nearby_stems = stems | {(directory.parent, stem) for directory, stem in stems}
    return {
        path for path in images if (stem := _strip_affix(path)) != path.stem and (path.parent, stem) in stems
    } | {path for path in in_mask_directory if (path.parent.parent, _strip_affix(path)) in nearby_stems}


def _strip_affix(path: Path) -> str:
    return MASK_AFFIX.sub("", path.stem, count=1)
