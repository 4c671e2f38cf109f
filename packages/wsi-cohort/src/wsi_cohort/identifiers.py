"""Slide, patient and site identifiers. They are always text."""

import hashlib
import re
import unicodedata
from collections.abc import Collection
from typing import Annotated

from pydantic import AfterValidator

SYNTHETIC_PREFIX = "synthetic-"
"""Marks the demo's patients, so that the label follows them into any later run."""
_HASHED = re.compile(f"({SYNTHETIC_PREFIX})?#[0-9a-f]{{16}}")
_TCGA = re.compile(r"TCGA-([A-Z0-9]{2})-[A-Z0-9]{4}(?![A-Z0-9])", re.IGNORECASE)
# The sample type, and the kind of slide: TCGA-A6-2671-01Z-00-DX1.
_TCGA_SLIDE = re.compile(r"TCGA-\w\w-\w{4}-(\d\d)[A-Z]?(?:-\d\d-([A-Z]{2}))?", re.IGNORECASE)


def tcga_patient(identifier: str) -> str | None:
    match = _TCGA.match(identifier)
    return match[0].upper() if match else None


def tcga_site(identifier: str) -> str | None:
    match = _TCGA.match(identifier)
    return match[1].upper() if match else None


def folded(text: str) -> str:
    """Without letter case, and with one form of each letter: macOS stores é as e and an accent."""
    return unicodedata.normalize("NFKC", text).casefold()


def patient_key(identifier: str) -> str:
    """Equal for two spellings of one patient: other letter case, or a longer TCGA barcode."""
    return folded(tcga_patient(identifier.strip()) or identifier.strip())


def hashed_name(identifier: str) -> str:
    """How a model remembers a patient or slide without naming them. Stored models depend on it."""
    if _HASHED.fullmatch(identifier):
        return identifier
    key = patient_key(identifier)
    digest = hashlib.sha256(key.encode()).hexdigest()[:16]
    return f"{SYNTHETIC_PREFIX * key.startswith(SYNTHETIC_PREFIX)}#{digest}"


HashedNames = Annotated[
    tuple[str, ...], AfterValidator(lambda names: tuple(sorted(set(map(hashed_name, names)))))
]
"""A settings field that takes names, and keeps only their hashes."""


def unrepresentative_slides(slides: Collection[str]) -> dict[str, str]:
    """TCGA slides that must stay out of a patient's result, each with the reason.

    These are normal tissue, and frozen sections where the cohort has diagnostic ones.
    """
    parsed = {slide: match for slide in slides if (match := _TCGA_SLIDE.match(slide))}
    kinds = {slide: (match[2] or "").upper() for slide, match in parsed.items()}
    reasons = {}
    for slide, match in parsed.items():
        if 10 <= int(match[1]) < 30:
            reasons[slide] = "normal tissue"
        elif kinds[slide] in ("TS", "BS", "MS"):
            reasons[slide] = "frozen section"
    has_diagnostic = any(kind == "DX" and slide not in reasons for slide, kind in kinds.items())
    return {
        s: reason for s, reason in reasons.items() if has_diagnostic or reason == "normal tissue"
    }
