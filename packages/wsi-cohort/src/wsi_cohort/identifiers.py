"""Slide, patient and site identifiers. They are always text."""

import re

_TCGA = re.compile(r"TCGA-([A-Z0-9]{2})-[A-Z0-9]{4}(?![A-Z0-9])", re.IGNORECASE)


def tcga_patient(identifier: str) -> str | None:
    match = _TCGA.match(identifier)
    return match[0].upper() if match else None


def tcga_site(identifier: str) -> str | None:
    match = _TCGA.match(identifier)
    return match[1].upper() if match else None


def patient_key(identifier: str) -> str:
    """Equal for two spellings of one patient: other letter case, or a longer TCGA barcode."""
    return (tcga_patient(identifier.strip()) or identifier.strip()).casefold()
