"""MDJRS-Net and the methods it is compared with. A method declares; the loop executes."""

from mdjrs.methods.adsn import Adsn
from mdjrs.methods.base import Method
from mdjrs.methods.cyclemorph import CycleMorph
from mdjrs.methods.mdjrs_net import MdjrsNet
from mdjrs.methods.nemar import Nemar
from mdjrs.methods.registrar_only import RegistrarOnly
from mdjrs.methods.slir import Slir
from mdjrs.methods.umdir import Umdir

METHODS: dict[str, type[Method]] = {
    "mdjrs": MdjrsNet,
    "registrar": RegistrarOnly,
    "slir": Slir,
    "umdir": Umdir,
    "nemar": Nemar,
    "adsn": Adsn,
    "cyclemorph": CycleMorph,
}
