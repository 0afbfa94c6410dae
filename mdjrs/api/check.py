"""Checking a data set, and drawing its contact sheet."""

from collections.abc import Sequence
from pathlib import Path

from mdjrs.data.check import find_faults
from mdjrs.data.manifest import read_manifest
from mdjrs.errors import InputError
from mdjrs.io.fingerprint import fingerprint
from mdjrs.io.paths import files_of
from mdjrs.io.provenance import Provenance, own_outputs, place_of
from mdjrs.reports.contact_sheet import ContactSheet
from mdjrs.reports.pictures.paint import write_picture


def check(
    pairs: Path, out: Path, overwrite: bool = False, domains: Sequence[str] | None = None
) -> int:
    """Draw what can be read, then raise every fault at once. Gives the number of rows."""
    if out.suffix.lower() != ".png":
        raise InputError(f"the contact sheet is a PNG file, so {out} must end in .png")
    manifest, sheet = read_manifest(pairs, domains, needs_pairs=False), ContactSheet()
    files = [file for case in manifest.cases for file in case.files]
    scans = {side.image for case in manifest.cases for side in (case.moving, case.fixed)}
    found = [fingerprint(scan) for scan in sorted(scans) if files_of(scan)]
    # Mending a manifest changes its scans, so the sheet of the same manifest is replaced too.
    with own_outputs(
        [out], Provenance("check", found, [place_of(pairs)]), [pairs, *files], overwrite
    ):
        faults = find_faults(manifest, sheet.add, sheet.add_labels)
        if (picture := sheet.picture(manifest)) is not None:
            write_picture(out, picture)
        else:
            out.unlink(missing_ok=True)
    if faults:
        raise InputError("\n  ".join([f"{pairs} has faults:", *faults]))
    return len(manifest.cases)
