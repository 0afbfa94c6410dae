"""A matrix's tables, as cells of text, Markdown and LaTeX."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from mdjrs.reports.pages import TITLES
from mdjrs.studies.results import Variant

Table = list[list[str]]
LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "σ": r"$\sigma$",
    "φ": r"$\phi$",
    "β": r"$\beta$",
} | {sign: "\\" + sign for sign in "&%$#_{}"}


def scores_shown(variants: Sequence[Variant]) -> list[str]:
    """The first is the one that variants are compared on."""
    one_domain = all(
        run.cell.config.method == "registrar" and run.cell.config.loss.ssd
        for variant in variants
        for run in variant.runs
    )
    names = ["rel_ssd"] * one_domain + ["dice", "asd_mm", "folds"]
    return [name for name in names if any(variant.by_patient(name) for variant in variants)] or [
        "folds"
    ]


def table(variants: Sequence[Variant], reference: str | None) -> Table:
    """Mean ± deviation over patients, and each row's paired difference from the reference."""
    scores = scores_shown(variants)
    baseline = next((v for v in variants if v.name == reference), variants[0])
    rows = [
        [
            "Variant",
            "Patients",
            *(TITLES[name] for name in scores),
            "SD of seeds",
            f"Less {baseline.name} [95% interval]",
            "p",
            "Note",
        ]
    ]
    for variant in variants:
        gap = None if variant is baseline else variant.less(baseline, scores[0])
        spread = variant.seed_deviation(scores[0])
        rows.append(
            [
                variant.name,
                str(len(variant.by_patient(scores[0]))),
                *(_mean_and_deviation(list(variant.by_patient(name).values())) for name in scores),
                "" if spread is None else f"{spread:.2f}",
                f"{gap.mean:+.2f} [{gap.low:+.2f}, {gap.high:+.2f}]" if gap else "",
                f"{gap.p:.3g}" if gap else "",
                variant.note,
            ]
        )
    return rows


def _mean_and_deviation(values: Sequence[float]) -> str:
    if any(map(math.isinf, values)):
        return "organ lost"
    if len(values) < 2:
        return "".join(f"{value:.2f}" for value in values)
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}"


def markdown(tables: Mapping[str, Table]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_|<>&]|\](?=\())", r"\\\1", " ".join(cell.split()))

    lines = []
    for title, (header, *rows) in tables.items():
        lines += [f"### {text(title)}", ""]
        lines += [
            f"| {' | '.join(map(text, row))} |" for row in (header, ["---"] * len(header), *rows)
        ]
        lines.append("")
    return "\n".join(lines)


def latex(tables: Mapping[str, Table]) -> str:
    def text(cell: str) -> str:
        return "".join(LATEX.get(sign, sign) for sign in " ".join(cell.split()))

    lines = [r"% Needs \usepackage{booktabs}"]
    for title, rows in tables.items():
        header, *body = (" & ".join(map(text, row)) + r" \\" for row in rows)
        columns = "l" + "r" * (len(rows[0]) - 2) + "l"
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{text(title)}}}",
            rf"\begin{{tabular}}{{{columns}}}",
        ]
        lines += [
            r"\toprule",
            header,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)
