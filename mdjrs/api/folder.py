"""A registration's folder: its files, whether they are current, and what may replace them."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mdjrs.io.files import protect_inputs
from mdjrs.io.provenance import Provenance, claim

if TYPE_CHECKING:
    from mdjrs.api.pair import Inputs, Pair


class Files(NamedTuple):
    field: str = "field.nii.gz"
    inverse_field: str = "inverse_field.nii.gz"
    linear: str = "linear.tfm"
    moved: str = "moved.nii.gz"
    moved_labels: str = "moved_labels.nii.gz"
    jacobian: str = "jacobian.nii.gz"
    overlay: str = "overlay.png"
    record: str = "registration.json"  # Last by name, so it is the last to be moved into place.


FILES = Files()


@dataclass(frozen=True)
class ResultFolder:
    path: Path
    subject: str = ""
    places: list[str] = field(default_factory=list)
    submission: Path | None = None  # Where a Learn2Reg task's copy of the field goes.
    overwrite: bool = False

    @property
    def record(self) -> Path:
        return self.path / FILES.record

    @property
    def others(self) -> list[Path]:
        """The outputs that lie outside the folder."""
        return [self.submission] if self.submission else []

    @property
    def outputs(self) -> list[Path]:
        return [*(self.path / name for name in FILES), *self.others]

    def claim(self, pair: Pair, settings: dict[str, Any]) -> Provenance:
        """Refuse to go on unless this pair may be written here. Gives what to record if it is."""
        details = {
            "inputs": pair.fingerprints,
            "settings": settings,
            "moving_affine": pair.moving.scan.grid.affine.tolist(),
        }
        scans = [pair.moving.fingerprint, pair.fixed.fingerprint]
        provenance = Provenance("register", scans, self.places, details)
        protect_inputs(self.outputs, pair.paths)
        claim(self.outputs, self.record, provenance, self.overwrite)
        return provenance

    def is_current(self, inputs: Inputs, settings: dict[str, Any]) -> bool:
        """Whether it holds the whole result of these very files, with these settings."""
        earlier = field_provenance(self.path / FILES.field)
        if earlier is None or earlier.details["settings"] != settings:
            return False
        written = [path for path in self.outputs if path.name in earlier.outputs]
        lost = any(map(earlier.has_lost, [*written, *self.others]))
        return not lost and earlier.details["inputs"] == inputs.fingerprints()


def field_provenance(field: Path) -> Provenance | None:
    """What a file came from, if it is in a result's folder and is as `register` wrote it."""
    provenance = Provenance.read(field.with_name(FILES.record))
    return provenance if provenance and provenance.vouches_for(field) else None
