"""Run an ablation matrix: python experiments/ablation_matrix.py --config NAME --out DIR [--help]"""

import sys

from mdjrs.cli import main

if __name__ == "__main__":
    main(["ablate", *sys.argv[1:]])
