"""The stages of a registration, in order. Here so that `--help` need not import torch."""

STAGES = ("translation", "linear", "network", "search", "refinement")
