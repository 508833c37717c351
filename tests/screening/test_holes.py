from hullward.screening.holes import doubtful
from hullward.screening.search.relaxers import KernelRelaxer
from hullward.thermo import bundled_reference, conversion
from hullward.thermo.scales import fixed_zeros


def test_a_missing_salt_and_a_poor_entry_are_doubted(foundation):
    table, salts = bundled_reference(), ["Br3Er", "CaF2", "ClNa", "ErF3", "F3Sc", "F3Tm"]
    # Neighbouring lanthanides have like energies, so the entry of TmF3 is a poor one.
    assert table.phases["F3Tm"] > table.phases["F3Lu"] + 0.2
    about = (
        KernelRelaxer(foundation),
        fixed_zeros(foundation.scale),
        conversion(foundation.scale, table.scale),
    )
    assert doubtful(salts, table.hull, *about) == ["Br3Er", "F3Tm"]
