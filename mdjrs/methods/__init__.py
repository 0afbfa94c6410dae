"""MDJRS-Net, the methods it is compared with, and the model file.

A method declares its networks, stages and losses, and the trainer carries them out.
"""

from mdjrs.config.plan import Plan
from mdjrs.config.schema import Section
from mdjrs.data.batch import Batch, Draw
from mdjrs.methods.base import Adam, Method, Phase, Stage, Terms
from mdjrs.methods.mdjrs_net import MdjrsNet

__all__ = [
    "Adam",
    "Batch",
    "Draw",
    "MdjrsNet",
    "Method",
    "Phase",
    "Plan",
    "Section",
    "Stage",
    "Terms",
]
