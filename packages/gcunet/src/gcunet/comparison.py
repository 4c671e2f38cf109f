"""The paper's experiments: which models they need, and the tables that their scores make."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gcunet.labels import BACKGROUND, SEG3, SEG4
from gcunet.metrics import COMPARABLE_MEANS as MEANS
from gcunet.metrics import OBJECT_MEASURES, Array, class_score, estimate
from gcunet.networks.registry import NETWORKS
from gcunet.settings import TlsSettings

PARTS = ("networks", "fusions", "layers", "scales")
_FOUR_MEANS = ("mf1", "miou", "mprecision", "mrecall")
Row = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    part: str
    label: str | float
    model: str
    """Trials with the same settings share one model, which has this name."""
    settings: TlsSettings


def paper_trials(
    settings: TlsSettings,
    parts: Collection[str] = PARTS,
    networks: Sequence[str] = tuple(NETWORKS),
    layers: Sequence[int] | None = None,
    scales: Sequence[float] | None = None,
) -> list[Trial]:
    """Each changes one thing in GCUNet's `settings`."""
    base = settings.model_copy(update={"network": "gcunet"})
    wanted: dict[str, list[tuple[Any, str, Any]]] = {
        "networks": [(NETWORKS[name].__name__, "network", name) for name in networks],
        "fusions": [
            ("none", "network", "transunet"),
            *((name, "fusion", name) for name in ("cat", "dot", "dcfusion")),
        ],
        "layers": [(count, "context_layers", count) for count in sorted(layers or range(7))],
        "scales": [(mpp, "mpp", float(mpp)) for mpp in sorted(scales or (0.5, 1, 2, 4, 8))],
    }
    trials = []
    for part in (part for part in PARTS if part in parts):
        for label, key, value in dict.fromkeys(wanted[part]):
            own = TlsSettings(**dict(base) | {key: value})
            name = own.network + f"-{key}-{value}".replace("_", "-") * (
                own != base and key != "network"
            )
            trials.append(Trial(part, label, name, own))
    return trials


def paper_tables(
    trials: Sequence[Trial],
    confusions: Mapping[str, Mapping[str, Array]],
    classes: Sequence[str],
    seed: int = 0,
) -> dict[str, list[Row]]:
    """`confusions` has `confusions_by_patient` of each model that trained.

    Table 3 is table 2 for Seg3. For Seg4 it counts E-TLS and PET-TLS as one, with no retraining.
    """

    def rows(part: str, column: str, *fill: Any) -> list[Row]:
        return [
            {column: trial.label}
            | {k: v for cells in fill for k, v in cells(confusions[trial.model]).items()}
            for trial in trials
            if trial.part == part and trial.model in confusions
        ]

    def means(own: Mapping[str, Array]) -> Row:
        return {name: estimate(MEANS[name], own["pixels"], seed) for name in _FOUR_MEANS}

    def further(own: Mapping[str, Array]) -> Row:
        return {
            "mf1_foreground": estimate(MEANS["mf1_foreground"], own["pixels"], seed),
            "mf1_objects": estimate(MEANS["mf1"], own["areas"], seed),
            "detection_f1": estimate(OBJECT_MEASURES["detection_f1"], own["objects"], seed),
        }

    def gain(own: Mapping[str, Array]) -> Row:
        """Over TransUNet, which is GCUNet without context."""
        plain = confusions.get("transunet")
        if plain is None or plain is own:
            return {"mf1_gain_over_transunet": None}
        return {
            "mf1_gain_over_transunet": estimate(MEANS["mf1"], own["pixels"], seed, plain["pixels"])
        }

    def f1_by_class(own: Mapping[str, Array]) -> Row:
        return {
            f"f1_{name}": estimate(partial(class_score, "f1", index), own["pixels"], seed)
            for index, name in enumerate((BACKGROUND, *classes))
        }

    merge = {SEG4: np.eye(3)[[0, 1, 1, 2]], SEG3: np.eye(3)}.get(tuple(classes))

    def merged(own: Mapping[str, Array]) -> Row:
        assert merge is not None
        return means({"pixels": merge.T @ own["pixels"] @ merge})

    return {
        "table-2": rows("networks", "network", means, gain, further),
        "table-3": [] if merge is None else rows("networks", "network", merged),
        "table-4": rows("networks", "network", f1_by_class),
        "table-5": rows("fusions", "fusion", means, gain, further),
        "figure-4": rows("layers", "layers", means),
        "figure-5": rows("scales", "mpp", f1_by_class),
    }
