"""Tables of formation energies that share a file's name."""

from hullward.crystals import get_prototype
from hullward.db.label_tables import LabelTable
from hullward.db.site_labels import store_table


def test_a_table_replaces_only_the_namesake_that_it_corrects(db):
    def counting(**rows):
        listed = [((metal, "F"), energy) for metal, energy in rows.items()]
        store_table(LabelTable("batch.csv", get_prototype("rocksalt"), "pbe", listed))
        return sorted(db.labels.distinct("formation.energy", {"status": "done"}))

    assert counting(Li=-3.0, Na=-9.0, K=-8.0) == [-9.0, -8.0, -3.0]
    assert counting(Rb=-2.6, Cs=-2.5) == [-9.0, -8.0, -3.0, -2.6, -2.5]
    assert counting(Li=-3.0, Na=-2.7) == [-3.0, -2.7, -2.6, -2.5]
    assert counting(Li=-3.0, Na=-9.0, K=-8.0) == [-9.0, -8.0, -3.0, -2.6, -2.5]
