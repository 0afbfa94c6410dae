"""Time training and inference: python experiments/benchmark.py [--json] [--help]"""

import sys

from mdjrs.cli import main

if __name__ == "__main__":
    main(["benchmark", *sys.argv[1:]])
