"""From parsed flags to the one function that does the work."""

import json
from argparse import Namespace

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
    from mdjrs.data.cases import Case, Side
    from mdjrs.inference.batch import register_all, register_case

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
    from mdjrs.evaluation.results import headline
    from mdjrs.reports import evaluation

    summary = evaluation.evaluate(
        flags.pairs, flags.fields, flags.out, flags.split, flags.reverse, flags.labels
    )
    print(f"{headline(summary)}\nReport: {flags.out / 'report.html'}")


def warp(flags: Namespace) -> None:
    from mdjrs.inference.warp import warp_points, warp_scan

    if flags.points:
        warp_points(flags.field, flags.points, flags.out)
    else:
        warp_scan(flags.field, flags.image or flags.labels, flags.out, labels=bool(flags.labels))


def synthesize(flags: Namespace) -> None:
    from mdjrs.inference.model import load_model
    from mdjrs.io.files import protect_inputs
    from mdjrs.io.images import write_scan

    protect_inputs([flags.out], [flags.image, flags.model])
    write_scan(flags.out, load_model(flags.model).synthesize_scan(flags.image, flags.reverse))


def inspect(flags: Namespace) -> None:
    if flags.path.suffix == ".safetensors" or (flags.path / "config.yaml").is_file():
        from mdjrs.inference.model import load_model

        facts = load_model(flags.path, "cpu").describe()
    else:
        from mdjrs.io.images import describe, read_scan

        facts = describe(read_scan(flags.path))
    if flags.json:
        print(json.dumps(facts))
    else:
        import yaml

        print(yaml.safe_dump(facts, sort_keys=False, default_flow_style=None), end="")


def check(flags: Namespace) -> None:
    from mdjrs.reports.contact_sheet import check_and_draw

    print(f"{check_and_draw(flags.pairs, flags.out)} rows, no faults. Contact sheet: {flags.out}")
