"""Hatchling hook that fills in each package's dependencies.

The packages are on no index, where a stranger could take their names. So a sibling is required
by its folder, or by its exact version when WSI_RELEASE=1 builds wheels to install together.
"""

import os
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class SiblingsHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        packages = Path(self.root).resolve().parents[1] / "packages"

        def locate(sibling: str) -> str:
            if os.environ.get("WSI_RELEASE") == "1":
                return f"{sibling}=={metadata['version']}"
            return f"{sibling} @ {(packages / sibling.partition('[')[0]).as_uri()}"

        siblings = [locate(sibling) for sibling in self.config["siblings"]]
        metadata["dependencies"] = siblings + self.config["libraries"]
