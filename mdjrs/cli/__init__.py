"""The `mdjrs` command. Each subcommand imports only what it needs, when it runs."""

from collections.abc import Sequence

from mdjrs.cli import commands
from mdjrs.cli.flags import build_parser
from mdjrs.cli.process import run_command


def main(arguments: Sequence[str] | None = None) -> None:
    flags = build_parser().parse_args(arguments)
    run_command(lambda: getattr(commands, flags.command)(flags))
