"""A cohort's table and page, which need no labels. The case to look at first comes first."""

from __future__ import annotations

import base64
import io
import json
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from mdjrs.io.files import staged
from mdjrs.io.tables import write_table
from mdjrs.reports.pages import write_page

COHORT_FILES = ("report.html", "cases.csv")
MOST_PICTURES = 200  # Later cases link to theirs, so that the page stays one that a browser opens.


@dataclass(frozen=True)
class Entry:
    subject: str
    folder: str
    verdict: str
    doubt: float
    warnings: list[str]
    numbers: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def failed(cls, subject: str, cause: str) -> Entry:
        return cls(subject, "", "failed", math.inf, [cause])

    @classmethod
    def read(cls, record: Path) -> Entry:
        facts = json.loads(record.read_bytes())
        numbers = {
            "doubt": facts["doubt"],
            "similarity_before": facts["scores"]["before"],
            "similarity": list(facts["scores"].values())[-1],
            "jacobian_low": facts["jacobian_range"][0],
            "jacobian_high": facts["jacobian_range"][1],
            "folds": facts["folds"],
        }
        numbers = {name: math.nan if value is None else value for name, value in numbers.items()}
        folder = record.parent.name
        doubt = math.inf if facts["doubt"] is None else facts["doubt"]  # JSON has no infinity.
        subject = facts.get("subject", folder)
        return cls(subject, folder, facts["verdict"], doubt, facts["warnings"], numbers)


def write_cohort_report(out: Path, entries: Iterable[Entry], picture_name: str) -> None:
    ranked = sorted(entries, key=lambda entry: (entry.verdict == "good", -entry.doubt))
    blank = dict.fromkeys(name for entry in ranked for name in entry.numbers)
    rows = [
        {"subject": entry.subject, "verdict": entry.verdict, **blank, **entry.numbers}
        | {"warnings": "; ".join(entry.warnings)}
        for entry in ranked
    ]
    pictures = {
        entry.folder: _embedded(path)
        for entry in ranked[:MOST_PICTURES]
        if entry.folder and (path := out / entry.folder / picture_name).is_file()
    }
    with staged(out) as scratch:
        write_table(scratch / "cases.csv", rows)
        write_page(
            scratch / "report.html",
            "cohort.html",
            title=f"Registrations in {out.resolve().name}",
            entries=ranked,
            pictures=pictures,
            picture_name=picture_name,
        )


def _embedded(path: Path) -> str | None:
    """As a JPEG, which is far smaller. A picture that cannot be read is left out."""
    with suppress(OSError), Image.open(path) as picture:
        buffer = io.BytesIO()
        picture.save(buffer, "jpeg", quality=80)
        return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
    return None
