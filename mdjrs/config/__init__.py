"""The typed schema of a run, and its YAML files."""

from mdjrs.config.loading import load_config
from mdjrs.config.schema import Config

__all__ = ["Config", "load_config"]
