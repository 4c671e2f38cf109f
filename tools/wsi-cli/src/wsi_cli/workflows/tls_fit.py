"""One fit of a segmentation network, as a job that any process can run from the cached features."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gcunet import LabelledSlide, TlsModel, TlsSettings, train_model
from gcunet.team import Team
from wsi_cli.workflows.tls_cohort import TlsCohort
from wsi_cohort import SlideEntry, fingerprint
from wsi_cohort.run_folder import STATE
from wsi_core import Progress, no_progress
from wsi_tiling.encoders import Pace

_log = logging.getLogger(__name__)
STATE_SUFFIX = ".training"


@dataclass(frozen=True)
class TlsFit:
    root: Path
    cohort: TlsCohort
    parts: Mapping[str, Sequence[SlideEntry]]
    settings: TlsSettings
    inputs: str
    """A fingerprint of all but the settings that the weights depend on."""
    workers: int | None
    from_model: Path | None = None

    @property
    def state_file(self) -> Path:
        return self.root / STATE / f"{fingerprint(self.inputs, self.settings)[:20]}{STATE_SUFFIX}"

    def slides(self, part: str) -> list[LabelledSlide]:
        return [self.cohort.label(own, self.root, self.settings)[0] for own in self.parts[part]]

    def train(
        self,
        team: Team,
        progress: Progress = no_progress,
        at_hand: Mapping[str, LabelledSlide] | None = None,
    ) -> tuple[TlsModel, list[dict[str, Any]]]:
        """The model and its learning curve. A stopped fit of the same inputs and settings goes
        on.
        """
        if self.state_file.is_file() and not team.rank:
            _log.info("Training goes on from its last save.")
        training, validation = (
            [at_hand[own.slide] for own in self.parts[part]] if at_hand else self.slides(part)
            for part in ("train", "validation")
        )
        model, history = train_model(
            training,
            validation,
            self.cohort.scheme.classes,
            self.settings,
            start_from=TlsModel.load(self.from_model, "cpu", gate=False)
            if self.from_model
            else None,
            state_file=self.state_file,
            team=team,
            workers=self.workers,
            progress=progress,
            pace=(pace := Pace()),
        )
        if pace.tiles and not team.rank:
            _log.info(
                "Trained on %s at %.0f tiles/s, waiting for them %.0f %% of the time.",
                f"{team.size} × {team.device.type}" if team.size > 1 else team.device,
                team.size * pace.tiles / pace.seconds,
                100 * pace.waiting_seconds / pace.seconds,
            )
        return model, list(map(asdict, history))
