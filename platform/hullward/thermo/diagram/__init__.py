"""Binary temperature–composition diagrams, by common tangents."""

from typing import TYPE_CHECKING

from hullward.lazy import on_first_use

if TYPE_CHECKING:
    from hullward.thermo.diagram.construction import Diagram, build_diagram
    from hullward.thermo.diagram.invariants import Invariant
    from hullward.thermo.diagram.phases import (
        AntisitePhase,
        FunctionPhase,
        LinePhase,
        Phase,
        Solution,
        Sublattice,
    )

__all__ = [
    "AntisitePhase",
    "Diagram",
    "FunctionPhase",
    "Invariant",
    "LinePhase",
    "Phase",
    "Solution",
    "Sublattice",
    "build_diagram",
]
__getattr__ = on_first_use(
    __name__,
    AntisitePhase="phases",
    Diagram="construction",
    FunctionPhase="phases",
    Invariant="invariants",
    LinePhase="phases",
    Phase="phases",
    Solution="phases",
    Sublattice="phases",
    build_diagram="construction",
)
