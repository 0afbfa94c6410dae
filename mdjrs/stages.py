"""The stages and kinds of a registration. Here so that `--help` need not import torch."""

STAGES = ("translation", "linear", "network", "search", "refinement")
TRANSFORMS = ("rigid", "affine", "deformable")
