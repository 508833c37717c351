"""The settings of a stored fit, which the Maker and the command share. Quick to import."""

from dataclasses import dataclass, field

ERROR_UNITS = {"energy": "meV/atom", "force": "meV/Å", "stress": "meV/Å³"}


@dataclass
class FitSettings:
    """They are those of `hullward.mtp.fit_mtp`."""

    level: int = field(default=16, metadata={"help": "Even, from 2 to 26."})
    cutoff: float = field(default=5.0, metadata={"help": "In Å."})
    radial_size: int = field(default=8, metadata={"help": "Polynomials per radial function."})
    holdout: float = field(default=0.1, metadata={"help": "With no test set, measure errors on this share."})
    steps: int = field(default=60, metadata={"help": "The most steps on the first sample."})
    tolerance: float = field(default=1e-3, metadata={"help": "Stop at this relative gain a step."})
