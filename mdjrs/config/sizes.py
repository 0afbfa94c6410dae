"""How large the networks and slices are, unless a key says otherwise."""

from mdjrs.config.loading import Settings
from mdjrs.config.schema import Config

# The schema's own defaults are the small size.
LARGE: Settings = {
    "data.resolution_px": 160,
    "generator.width": 32,
    "generator.blocks": 6,
    "discriminator.width": 48,
    "train.batch": 8,
    "train.generator_rate": 3e-4,
}
# With less memory or a smaller budget than these, the small size trains better.
LEAST_GPU_GB, LEAST_MINUTES, LEAST_STEPS = 10, 10, 10_000


def sizes(config: Config, gpu_gb: float) -> Settings:
    """`gpu_gb` is the memory of the smallest GPU in the run, and 0 on a CPU."""
    minutes, steps = config.budget()
    long = (minutes or LEAST_MINUTES) >= LEAST_MINUTES and (steps or LEAST_STEPS) >= LEAST_STEPS
    large = gpu_gb >= LEAST_GPU_GB and long if config.size == "auto" else config.size == "large"
    return {"size": "large", **LARGE} if large else {"size": "small"}
