"""The commands that work on scans, each with its flags."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from pathlib import Path

from mdjrs.cli.flags import MODEL_HELP, PAIRS_HELP, Commands, add_command, add_overwrite
from mdjrs.cli.process import show
from mdjrs.errors import InputError
from mdjrs.stages import STAGES, TRANSFORMS

ONE_PAIR = ("moving", "fixed", "moving_mask", "fixed_mask", "moving_labels", "fixed_labels")


def label_ids(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not a list of ids such as 1,2") from None


def two_domains(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if len(names) != 2 or names[0].casefold() == names[1].casefold():
        raise ArgumentTypeError(f"'{text}' is not two domains, such as venous,mr")
    return names


def _add_domains(parser: _ActionsContainer, meaning: str = "the moving and the fixed one") -> None:
    parser.add_argument(
        "--domains", type=two_domains, metavar="A,B", help=f"of a manifest's domains, {meaning}"
    )


def _add_selection(parser: _ActionsContainer) -> None:
    _add_domains(parser)
    parser.add_argument(
        "--split",
        choices=("train", "val", "test", "all"),
        help="the rows to use (default: test if the manifest has that split, else all)",
    )
    parser.add_argument(
        "--reverse", action="store_true", help="swap each row's moving and fixed scans"
    )


def _add_output(parser: ArgumentParser, kind: str) -> None:
    parser.add_argument("--out", type=Path, required=True, help=f"the {kind} to write")
    add_overwrite(parser)


def _add_chain(parser: ArgumentParser, otherwise: str) -> None:
    parser.add_argument(
        "--field",
        action="append",
        required=True,
        help="a displacement field or an ITK transform (.tfm, .mat, .h5), or [FILE,1] for a linear "
        "one's inverse; several are chained in the order of antsApplyTransforms",
    )
    parser.add_argument(
        "--like",
        type=Path,
        metavar="IMAGE",
        help=f"the output grid (default: the first dense field's{otherwise})",
    )


def declare_register(commands: Commands) -> None:
    parser = add_command(commands, register, "align one pair of scans, or each pair of a manifest")
    one = parser.add_argument_group("one pair")
    one.add_argument("--moving", type=Path, help="the scan to deform, or a 4D series of them")
    one.add_argument("--fixed", type=Path, help="the scan to match")
    one.add_argument(
        "--moving-labels", type=Path, help="a label map to carry along; it steers only with --guide"
    )
    one.add_argument("--fixed-labels", type=Path, help="the fixed scan's label map, for --guide")
    one.add_argument("--moving-mask", type=Path, help="match only where this is not 0")
    one.add_argument("--fixed-mask", type=Path, help="match only where this is not 0")
    one.add_argument(
        "--initial",
        metavar="FILE",
        help="an ITK transform or a field to start from; the written field includes it",
    )
    many = parser.add_argument_group("a cohort")
    many.add_argument("--pairs", type=Path, help=PAIRS_HELP)
    _add_selection(many)
    how = parser.add_argument_group("matching")
    how.add_argument("--transform", choices=TRANSFORMS, default="deformable")
    how.add_argument("--model", type=Path, help=MODEL_HELP)
    how.add_argument("--guide", action="store_true", help="match the label maps as well")
    how.add_argument(
        "--stiffness",
        type=float,
        default=1.0,
        metavar="FACTOR",
        help="times the stiffness that it would choose; more gives a smoother field",
    )
    how.add_argument("--detail-mm", type=float, metavar="MM", help="the finest spacing to match at")
    how.add_argument(
        "--stop-after", choices=STAGES, default=STAGES[-1], help="the last stage to run"
    )
    _add_output(parser, "folder")


def register(flags: Namespace) -> None:
    single = {name: getattr(flags, name) for name in ONE_PAIR}
    if flags.pairs and flags.initial:
        raise InputError("--initial is one pair's transform, so it does not go with --pairs")
    if flags.pairs and any(single.values()):
        raise InputError(
            "with --pairs, the scans, labels and masks come from the manifest's columns"
        )
    if not flags.pairs and not (flags.moving and flags.fixed):
        raise InputError("give --moving and --fixed, or --pairs")
    if not flags.pairs and (flags.split or flags.reverse or flags.domains):
        raise InputError(
            "--split, --domains and --reverse go with --pairs; "
            "to reverse one pair, swap --moving and --fixed"
        )
    from mdjrs.api import cohort
    from mdjrs.api.matcher import Matcher
    from mdjrs.api.pair import Inputs
    from mdjrs.io.images import count_volumes
    from mdjrs.registration.request import Options

    options = Options(flags.stop_after, flags.transform, flags.stiffness, flags.detail_mm)
    how, inputs = (options, flags.model, flags.guide), Inputs(**single, initial=flags.initial)
    if flags.pairs:
        matchers = Matcher.on_every_device(*how)
        selection = flags.split, flags.reverse
        cohort.register_all(
            flags.pairs, flags.out, matchers, *selection, flags.overwrite, flags.domains
        )
    elif count_volumes(flags.moving) > 1:
        cohort.register_volumes(inputs, flags.out, Matcher.on_every_device(*how), flags.overwrite)
    else:
        cohort.register_pair(inputs, flags.out, Matcher.of(*how), flags.overwrite)


def declare_evaluate(commands: Commands) -> None:
    parser = add_command(
        commands, evaluate, "score fields against a manifest's labels and landmarks"
    )
    parser.add_argument("--pairs", type=Path, required=True, help=PAIRS_HELP)
    parser.add_argument(
        "--fields", type=Path, required=True, help="a folder with SUBJECT/field.nii.gz"
    )
    _add_selection(parser)
    parser.add_argument(
        "--labels", type=label_ids, help="the ids to score, such as 1,2 (default: all)"
    )
    _add_output(parser, "folder")


def evaluate(flags: Namespace) -> None:
    from mdjrs.api.evaluate import evaluate
    from mdjrs.evaluation.results import headline

    selection = flags.split, flags.reverse, flags.labels
    summary = evaluate(
        flags.pairs, flags.fields, flags.out, *selection, flags.overwrite, flags.domains
    )
    print(headline(summary), *summary["warnings"], f"Report: {flags.out / 'report.html'}", sep="\n")


def declare_warp(commands: Commands) -> None:
    parser = add_command(commands, warp, "apply transforms to an image, a label map or landmarks")
    _add_chain(parser, ", or else the image's own")
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--image", type=Path, help="an image or a 4D series, to pull")
    subject.add_argument("--labels", type=Path, help="a label map, to pull")
    subject.add_argument(
        "--points",
        type=Path,
        help="the fixed scan's landmarks, to move as ITK does: a CSV of x,y,z in LPS mm, "
        "a .fcsv or a .mrk.json",
    )
    _add_output(parser, "file")


def warp(flags: Namespace) -> None:
    if flags.points and flags.like:
        raise InputError("--like is a grid for images, and landmarks need none")
    from mdjrs.api.warp import warp_points, warp_scan

    if flags.points:
        warp_points(flags.field, flags.points, flags.out, flags.overwrite)
    else:
        scan = flags.image or flags.labels
        warp_scan(flags.field, scan, flags.out, bool(flags.labels), flags.like, flags.overwrite)


def declare_compose(commands: Commands) -> None:
    parser = add_command(commands, compose, "write a chain of transforms as one field")
    _add_chain(parser, "")
    _add_output(parser, "file")


def compose(flags: Namespace) -> None:
    from mdjrs.api.warp import compose

    compose(flags.field, flags.out, flags.like, flags.overwrite)


def declare_synthesize(commands: Commands) -> None:
    parser = add_command(commands, synthesize, "repaint a scan in the model's other domain")
    parser.add_argument("--model", type=Path, required=True, help=MODEL_HELP)
    parser.add_argument("--image", type=Path, required=True, help="a scan of the moving domain")
    way = parser.add_mutually_exclusive_group()
    way.add_argument("--reverse", action="store_true", help="the scan is of the fixed domain")
    _add_domains(way, "the scan's own and the one to paint")
    parser.add_argument(
        "--no-domain-check",
        dest="check_domain",
        action="store_false",
        help="repaint a scan even if it looks unlike the model's training scans",
    )
    _add_output(parser, "file")


def synthesize(flags: Namespace) -> None:
    from mdjrs.api.synthesize import synthesize

    files = flags.model, flags.image, flags.out
    synthesize(*files, flags.reverse, flags.overwrite, flags.domains, flags.check_domain)


def declare_inspect(commands: Commands) -> None:
    parser = add_command(commands, inspect, "describe an image or a model")
    parser.add_argument("path", type=Path)
    parser.add_argument("--json", action="store_true", help="print one line of JSON")


def inspect(flags: Namespace) -> None:
    if flags.path.suffix == ".safetensors" or (flags.path / "config.yaml").is_file():
        from mdjrs.methods.model import load_model

        facts = load_model(flags.path, "cpu").describe()
    else:
        from mdjrs.io.images import describe, read_scan

        facts = describe(read_scan(flags.path))
    show(facts, flags.json)


def declare_check(commands: Commands) -> None:
    parser = add_command(
        commands, check, "list every fault in a data set, and draw a contact sheet"
    )
    parser.add_argument("--pairs", type=Path, required=True, help=PAIRS_HELP)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("contact_sheet.png"),
        help="the picture to write (default: %(default)s)",
    )
    _add_domains(parser, "the two to check (default: all)")
    add_overwrite(parser)


def check(flags: Namespace) -> None:
    from mdjrs.api.check import check

    rows = check(flags.pairs, flags.out, flags.overwrite, flags.domains)
    print(f"{rows} rows, no faults. Contact sheet: {flags.out}")
