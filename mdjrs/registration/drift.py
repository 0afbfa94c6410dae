"""How far a synthetic scan's anatomy lies from its source's."""

from mdjrs.data.source import Source
from mdjrs.geometry.transform import Transform
from mdjrs.losses.similarity import masked_mean
from mdjrs.registration.pair import Pair
from mdjrs.registration.refine import COARSE, refine


def drift_mm(synthetic: Source, source: Source) -> float:
    """How far anatomy moved: the mean motion that aligns a synthetic scan to its own source."""
    identity = Transform.identity(source.grid.dims)
    pair = Pair(synthetic, source, identity)
    distance = refine(pair, pair.moved(identity), COARSE).field.norm(dim=1, keepdim=True)
    return float(
        masked_mean(distance, pair.target.body * pair.target.valid) * pair.grid.spacing_mm[0]
    )
