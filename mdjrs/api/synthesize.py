"""Repainting a scan in a model's other domain, from file to file."""

from collections.abc import Sequence
from pathlib import Path

from mdjrs.errors import InputError
from mdjrs.io.fingerprint import fingerprint
from mdjrs.io.images import check_writable, write_scan
from mdjrs.io.provenance import Provenance, own_outputs
from mdjrs.methods.model import load_model


def synthesize(
    model: Path,
    image: Path,
    out: Path,
    reverse: bool = False,
    overwrite: bool = False,
    domains: Sequence[str] | None = None,
    check_domain: bool = True,
) -> None:
    check_writable(out)
    provenance = Provenance("synthesize", [fingerprint(image)])
    with own_outputs([out], provenance, [image, model], overwrite):
        trained = load_model(model)
        if domains and not trained.plan.data.domains:
            raise InputError(f"the domains of {model} have no names; use --reverse or leave it out")
        reverse = reverse or trained.reverses(domains)
        write_scan(out, trained.synthesize_scan(image, reverse, check_domain))
