"""What a workflow returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wsi_cli.reports.page import Section


@dataclass(frozen=True, kw_only=True)
class Summary:
    values: dict[str, Any]
    """The results under the keys that `--json` prints. `summary["c_index"]` reads one."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """The headline results, labelled for people."""
    problems: Sequence[Mapping[str, Any]] = ()
    """`slide`, `status` and `message` of each slide that is not ok."""
    notice: str = ""
    """What a reader must know before using the figures."""
    rows: Sequence[Mapping[str, Any]] = ()
    """A table to print, for workflows that write no files."""
    report: Path | None = None
    sections: Sequence["Section"] = field(default=(), repr=False)

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def as_json(self) -> dict[str, Any]:
        report = self.report and str(self.report)
        return self.values | {"problems": self.problems, "notice": self.notice, "report": report}
