"""MDJRS-Net and the methods it is compared with. A method declares; the loop executes."""

from mdjrs.methods.base import Method
from mdjrs.methods.baselines.adsn import Adsn
from mdjrs.methods.baselines.cyclemorph import CycleMorph
from mdjrs.methods.baselines.nemar import Nemar
from mdjrs.methods.baselines.slir import Slir
from mdjrs.methods.baselines.umdir import Umdir
from mdjrs.methods.mdjrs_net import MdjrsNet
from mdjrs.methods.registrar_only import RegistrarOnly

METHODS: dict[str, type[Method]] = {
    "mdjrs": MdjrsNet,
    "registrar": RegistrarOnly,
    "slir": Slir,
    "umdir": Umdir,
    "nemar": Nemar,
    "adsn": Adsn,
    "cyclemorph": CycleMorph,
}
