"""Train MDJRS-Net: torchrun [--nproc-per-node N] experiments/joint_train.py [--help]"""

import sys

from mdjrs.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
