"""Training, validation and test sets by patient, so that no one's slides fall on both sides."""

from collections.abc import Collection, Sequence

import numpy as np

from wsi_cohort.slide_table import SlideEntry
from wsi_core import InputError

SPLITS = ("train", "validation", "test")


def split_patients(
    entries: Sequence[SlideEntry], seed: int = 0, seen: Collection[str] = ()
) -> dict[str, str]:
    """Each patient's split: the table's own, checked for leaks, or else 6:2:2 at random.

    Where the table has no validation patients, a quarter of its training patients take that part.
    Patients in `seen` have trained a model before, and are never drawn for the test.
    """
    stated: dict[str, str | None] = {}
    for entry in entries:
        if stated.setdefault(entry.patient, entry.split) != entry.split:
            cause = f"has slides in both {stated[entry.patient]} and {entry.split}"
            raise InputError(f"patient {entry.patient}", cause, "Give them all one split.")
    splits = {patient: split for patient, split in stated.items() if split}
    if splits and len(splits) < len(stated):
        patient = next(patient for patient in stated if patient not in splits)
        raise InputError(f"patient {patient}", "has no split", "Fill in the whole split column.")
    rng = np.random.default_rng(seed)

    def move_from_training(split: str, share: float) -> None:
        pool = sorted(patient for patient in splits if splits[patient] == "train")
        pool = [patient for patient in pool if split != "test" or patient not in seen]
        for index in rng.permutation(len(pool))[: max(1, round(len(pool) * share))]:
            splits[pool[index]] = split

    if not splits:
        splits.update(dict.fromkeys(stated, "train"))
        move_from_training("test", 0.2)
    if "validation" not in splits.values():
        move_from_training("validation", 0.25)
    if seen and all(patient in seen for patient in splits if splits[patient] == "test"):
        cause = "the first model has seen every patient that could test the new one"
        raise InputError("the cohort", cause, "Add patients for the test.")
    for split in SPLITS:
        if split not in splits.values():
            cause = f"none of its {len(splits)} patients is left for the {split} split"
            raise InputError("the cohort", cause, "Each of the three splits needs a patient.")
    return splits
