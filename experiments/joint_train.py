"""Train MDJRS-Net: torchrun [--nproc-per-node N] experiments/joint_train.py [--help]

The stages, their losses and their hooks are declared in mdjrs/methods/mdjrs_net.py:

    pretrain  The registrar R learns on real scans under known warps.
    warmup    The generators G and F learn to repaint each domain as the other.
    joint     R's fields teach G and F to keep anatomy (L_dadv and L_dc), and R learns
              on their synthetic scans while the FID gate is open.
"""

from argparse import Namespace

from mdjrs.cli.process import run_command
from mdjrs.cli.research import run_settings, training_parser


def joint_train(flags: Namespace) -> None:
    from mdjrs.training.run import open_run  # After the flags, so that --help is instant.

    # Every rank runs this. It checks the scans, plans the sizes and takes up any checkpoint.
    with open_run(**run_settings(flags)) as run:
        for stage in run.stages_left():
            run.fit(stage)  # Each phase is one DistributedDataParallel, and on a GPU one graph.
        run.report()  # The best model on held-out patients, in report.html.


if __name__ == "__main__":
    flags = training_parser(__doc__).parse_args()
    run_command(lambda: joint_train(flags))
