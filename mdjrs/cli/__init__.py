"""The `mdjrs` command. Each subcommand imports only what it needs, when it runs."""

from argparse import ArgumentParser
from collections.abc import Sequence

from mdjrs import __version__
from mdjrs.cli import commands, research
from mdjrs.cli.process import run_command

DECLARATIONS = (
    research.declare_train,
    commands.declare_register,
    commands.declare_evaluate,
    commands.declare_warp,
    commands.declare_compose,
    commands.declare_synthesize,
    commands.declare_inspect,
    commands.declare_check,
    research.declare_ablate,
    research.declare_dashboard,
)


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="mdjrs", description="Align medical scans across domains, without labels."
    )
    parser.add_argument("--version", action="version", version=f"mdjrs {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for declare in DECLARATIONS:
        declare(subparsers)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    flags = build_parser().parse_args(arguments)
    run_command(lambda: flags.work(flags))
