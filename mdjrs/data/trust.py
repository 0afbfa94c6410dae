"""How surely two aligned scans show the same thing at each voxel."""

import torch
from torch import Tensor

from mdjrs.data.source import View
from mdjrs.geometry.descriptors import mind
from mdjrs.geometry.filters import blur

WINDOW_SIGMA = 3.0  # In voxels.
# Refinement brings unrelated anatomy to about the first local correlation, and like to the second.
CHANCE, SURE = 0.3, 0.7
ONE_PATIENT = 0.65  # About the mean that one patient's pair reaches. Two patients' reach 0.45.


def alignment_trust(x: View, y: View) -> Tensor:
    """From 0 to 1, by the local correlation of MIND. Where neither shows a body, it is 1.

    In a pair that matches poorly on the whole, a good local match is partly luck, and counts less.
    """
    a, b = (mind(view.image) for view in (x, y))
    a, b = a - a.mean(1, keepdim=True), b - b.mean(1, keepdim=True)
    products = torch.cat([(p * q).sum(1, keepdim=True) for p, q in ((a, b), (a, a), (b, b))], 1)
    seen = x.valid * y.valid
    bodies, air = x.body * y.body * seen, (1 - x.body) * (1 - y.body) * seen
    ab, aa, bb = blur(products * bodies, WINDOW_SIGMA).chunk(3, 1)
    local = bodies * ((ab / (aa * bb + 1e-12).sqrt() - CHANCE) / (SURE - CHANCE)).clamp(0, 1)
    overall = local.sum() / (y.body * seen).sum().clamp(min=1) / ONE_PATIENT
    return local * overall.clamp(max=1).square() + air
