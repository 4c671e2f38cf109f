"""What a workflow returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wsi_cli.reports.formatting import display

if TYPE_CHECKING:
    from wsi_cli.reports.page import Section
    from wsi_cohort import Result


@dataclass(frozen=True, kw_only=True, repr=False)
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
    is_silent: bool = False
    """Another process of the same run tells the result."""
    report: Path | None = None
    sections: Sequence["Section"] = ()

    @classmethod
    def of_shard(cls, results: Mapping[str, "Result"]) -> "Summary":
        problems = [
            {"slide": key, "status": own.status, "message": own.message}
            for key, own in results.items()
            if own.status != "ok"
        ]
        done = len(results) - len(problems)
        return cls(
            values={"shard_items": len(results), "shard_items_ok": done},
            facts={"Items of this shard done": f"{done:,} of {len(results):,}"},
            problems=problems,
            notice="When every shard has run, run the command without --shard for the tables.",
        )

    def __repr__(self) -> str:
        """A notebook shows this."""
        shown = {**self.facts, "Slides that are not ok": len(self.problems), "Report": self.report}
        lines = (f"{label}: {display(value)}" for label, value in shown.items() if value)
        return "\n".join(filter(None, (self.notice, *lines)))

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def as_json(self) -> dict[str, Any]:
        report = self.report and str(self.report)
        return self.values | {"problems": self.problems, "notice": self.notice, "report": report}
