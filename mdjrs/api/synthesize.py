"""Repainting a scan in a model's other domain, from file to file."""

from pathlib import Path

from mdjrs.io.fingerprint import fingerprint
from mdjrs.io.images import check_writable, write_scan
from mdjrs.io.provenance import Provenance, own_outputs
from mdjrs.methods.model import load_model


def synthesize(
    model: Path, image: Path, out: Path, reverse: bool = False, overwrite: bool = False
) -> None:
    check_writable(out)
    provenance = Provenance("synthesize", [fingerprint(image)])
    with own_outputs([out], provenance, [image, model], overwrite):
        write_scan(out, load_model(model).synthesize_scan(image, reverse))
