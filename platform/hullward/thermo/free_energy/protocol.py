"""The settings of a free energy calculation."""

from dataclasses import dataclass, field, replace

from hullward.errors import InputError

MAX_STEPS = 10**7


@dataclass(frozen=True)
class Protocol:
    """From `low` to `high` in K, in cells of about `atoms`.

    Each switch and sweep takes `steps`, and is run there and back `repeats` times. A run that
    dissipates more than `max_dissipation`, in kT per atom, is rejected.
    """

    low: float = 300.0
    high: float = 1200.0
    atoms: int = field(default=500, metadata={"help": "About this many per cell."})
    steps: int = field(default=6000, metadata={"help": "Per switch or sweep."})
    repeats: int = field(default=3, metadata={"help": "Round trips of each."})
    max_dissipation: float = field(
        default=0.05, metadata={"help": "In kT per atom. A run that dissipates more is not used."}
    )

    def __post_init__(self) -> None:
        check_temperatures(self.low, self.high)
        limits = {
            "atoms": (100, 10**5),
            "steps": (120, MAX_STEPS),
            "repeats": (2, 1000),
            "max_dissipation": (0, 10),
        }
        for name, (least, most) in limits.items():
            if not least <= getattr(self, name) <= most:
                raise InputError(f"{name} must lie between {least:,} and {most:,}, not {getattr(self, name)}")

    def slower(self) -> list["Protocol"]:
        """This protocol, and then the same with twice and four times the steps."""
        return [replace(self, steps=n * self.steps) for n in (1, 2, 4) if n * self.steps <= MAX_STEPS]


def check_temperatures(low: float, high: float) -> None:
    if not 1 <= low <= high <= 20_000:
        raise InputError(f"temperatures must rise, within 1 to 20,000 K; these are {low:g} and {high:g}")
