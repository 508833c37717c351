"""The foundation potential: our evaluator of the pretrained Nequix networks, on NumPy and numba."""

from typing import TYPE_CHECKING

from hullward.lazy import on_first_use

if TYPE_CHECKING:
    from hullward.foundation.calculator import FoundationCalculator
    from hullward.foundation.network import Network, load_network

__all__ = ["FoundationCalculator", "Network", "load_network"]
__getattr__ = on_first_use(
    __name__, FoundationCalculator="calculator", Network="network", load_network="network"
)
