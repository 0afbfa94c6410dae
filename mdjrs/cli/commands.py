"""From parsed flags to the one function that does the work."""

import json
from argparse import Namespace
from typing import Any

from mdjrs.errors import InputError


def train(flags: Namespace) -> None:
    from mdjrs.training import run

    run.train(
        flags.config,
        pairs=flags.pairs,
        run_dir=flags.run_dir,
        overrides=flags.set,
        resume=flags.resume,
    )


def register(flags: Namespace) -> None:
    single = flags.moving, flags.fixed, flags.moving_labels, flags.moving_mask, flags.fixed_mask
    if flags.pairs and any(single):
        raise InputError(
            "with --pairs, the scans, labels and masks come from the manifest's columns"
        )
    if not flags.pairs and not (flags.moving and flags.fixed):
        raise InputError("give --moving and --fixed, or --pairs")
    if not flags.pairs and (flags.split or flags.reverse):
        raise InputError(
            "--split and --reverse go with --pairs; to reverse one pair, swap --moving and --fixed"
        )
    import mdjrs
    from mdjrs.api.cohort import register_all, register_case
    from mdjrs.data.cases import Case, Side

    model = mdjrs.load_model(flags.model) if flags.model else None
    if flags.pairs:
        register_all(flags.pairs, flags.out, flags.split, flags.reverse, model, flags.stop_after)
    else:
        moving, fixed = (
            Side(flags.moving, flags.moving_labels, flags.moving_mask),
            Side(flags.fixed, mask=flags.fixed_mask),
        )
        register_case(Case(flags.moving.name, moving, fixed), flags.out, model, flags.stop_after)


def evaluate(flags: Namespace) -> None:
    from mdjrs.api.evaluate import evaluate
    from mdjrs.evaluation.results import headline

    summary = evaluate(
        flags.pairs, flags.fields, flags.out, flags.split, flags.reverse, flags.labels
    )
    print(f"{headline(summary)}\nReport: {flags.out / 'report.html'}")


def warp(flags: Namespace) -> None:
    from mdjrs.api.warp import warp_points, warp_scan

    if flags.points:
        warp_points(flags.field, flags.points, flags.out)
    else:
        warp_scan(flags.field, flags.image or flags.labels, flags.out, labels=bool(flags.labels))


def synthesize(flags: Namespace) -> None:
    from mdjrs.io.files import protect_inputs
    from mdjrs.io.images import write_scan
    from mdjrs.methods.model import load_model

    protect_inputs([flags.out], [flags.image, flags.model])
    write_scan(flags.out, load_model(flags.model).synthesize_scan(flags.image, flags.reverse))


def inspect(flags: Namespace) -> None:
    if flags.path.suffix == ".safetensors" or (flags.path / "config.yaml").is_file():
        from mdjrs.methods.model import load_model

        facts = load_model(flags.path, "cpu").describe()
    else:
        from mdjrs.io.images import describe, read_scan

        facts = describe(read_scan(flags.path))
    _show(facts, flags.json)


def check(flags: Namespace) -> None:
    from mdjrs.reports.contact_sheet import check_and_draw

    print(f"{check_and_draw(flags.pairs, flags.out)} rows, no faults. Contact sheet: {flags.out}")


def ablate(flags: Namespace) -> None:
    from mdjrs.config.loading import parse_overrides
    from mdjrs.studies.matrix import describe_plan, load_matrix

    matrix, cells = load_matrix(flags.config, flags.set, flags.data_root, flags.full_size)
    if flags.dry_run:
        print(describe_plan(matrix, cells))
        return
    if not flags.out:
        raise InputError("give --out, or --dry-run")
    from mdjrs.studies.ablation import run_matrix

    run_matrix(matrix, cells, flags.out, flags.jobs, flags.cluster, parse_overrides(flags.submitit))


def dashboard(flags: Namespace) -> None:
    from mdjrs.reports.dashboard import publish

    print(publish(flags.entity, flags.project))


def benchmark(flags: Namespace) -> None:
    from mdjrs.config import load_config
    from mdjrs.studies.benchmark import run_benchmark

    config = load_config(flags.config, flags.set)
    config.data.pairs = str(flags.pairs) if flags.pairs else config.data.pairs
    _show(run_benchmark(config, flags.rounds), flags.json)


def _show(facts: dict[str, Any], as_json: bool) -> None:
    import yaml

    print(json.dumps(facts) if as_json else yaml.safe_dump(facts, sort_keys=False).rstrip())
