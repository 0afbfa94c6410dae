"""The distance between two scans' features, on a fresh set of points at each step."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mdjrs.geometry.filters import shrink
from mdjrs.registration import box
from mdjrs.registration.match import Match, draw_points

# A squared difference of this size pulls half as hard as a small one would: it is likelier to
# be something that only one scan shows.
OUTLIER = 0.1
LEAST_ROUNDS, MOST_POINTS = 4, 1_500_000


class Distance:
    """The mean of OUTLIER · log(1 + squared difference / OUTLIER) over the fixed body."""

    def __init__(
        self, match: Match, pooling: int, points: int, steps: int, field: Tensor | None = None
    ) -> None:
        region = match.region(pooling)
        voxels = region[0].numel()
        count = min(points, 4 * max(128, voxels // 16))
        rounds = max(LEAST_ROUNDS, min(steps, voxels // count, MOST_POINTS // count))
        moving, fixed = match.weighted(field)
        self.share = region.flatten(1).float().mean(1)  # Of the box.
        self.points = draw_points(region, rounds, count)
        fixed = _channels_last(shrink(fixed, pooling))
        wanted = box.read(fixed, self.points.transpose(0, 1).flatten(1, 2)).split(count, 2)
        self.samples = list(zip(self.points, wanted, strict=True))  # With the fixed features there.
        self._layers = _channels_last(shrink(torch.cat([match.moving.valid, moving], 1), pooling))

    def pull(self, moved: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """What is found at the moved points, and the distance's derivative with respect to it."""
        moved.detach().nan_to_num_(0, 2, -2)  # NaN would crash the kernel, and every pair with it.
        layers = box.read(self._layers, moved)
        seen, found = layers.detach().split([1, wanted.shape[1]], 1)
        miss = found - wanted
        squared = (miss * miss).sum(1, keepdim=True)
        weight = seen * (2 * OUTLIER / moved.shape[1]) / (squared + OUTLIER)
        return layers, F.pad(miss * weight, (0, 0, 1, 0))


def _channels_last(layers: Tensor) -> Tensor:
    """So that one point's features share a cache line."""
    return layers.movedim(1, -1).contiguous().movedim(-1, 1)
