"""Pairs from a manifest that has a row for each scan, and names its domain."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mdjrs.data.cases import Case
from mdjrs.errors import InputError

log = logging.getLogger(__name__)


def pair_by_domain(
    scans: Mapping[Case, str], domains: Sequence[str] | None
) -> tuple[list[Case], list[str]]:
    """Each subject's scans of the moving and the fixed domain, and the faults in the rows.

    `scans` has a case for each row, with its domain. With no `domains`, each scan stands alone.
    """
    subjects: dict[str, dict[str, Case]] = defaultdict(dict)
    faults = []
    for scan, domain in scans.items():
        if not domain:
            faults.append(f"{scan.place}: the cell 'domain' is empty")
        elif (first := subjects[scan.subject].setdefault(domain.casefold(), scan)) is not scan:
            faults.append(f"{scan.place}: its {domain} scan is in {first.place} too")
    cases = []
    for subject, own in subjects.items():
        splits = sorted({scan.split for scan in own.values()} - {""}) or [""]
        if len(splits) > 1:
            faults.append(f"{subject} is in two splits, {' and '.join(splits)}")
        own = {name: replace(scan, split=splits[0]) for name, scan in own.items()}
        if domains is None:
            cases += [replace(scan, subject=f"{subject} {name}") for name, scan in own.items()]
        elif all(name.casefold() in own for name in domains):
            moving, fixed = (own[name.casefold()] for name in domains)
            cases.append(replace(moving, fixed=fixed.fixed))
    if domains is not None and not cases:
        raise InputError(f"no subject has scans of both {' and '.join(domains)}; {on_offer(scans)}")
    if domains is not None and (lacking := len(subjects) - len(cases)):
        log.warning("%d subjects lack %s, and are left out.", lacking, " or ".join(domains))
    return cases, faults


def on_offer(scans: Mapping[Case, str]) -> str:
    return f"its domains are {', '.join(dict.fromkeys(filter(None, scans.values())))}"
