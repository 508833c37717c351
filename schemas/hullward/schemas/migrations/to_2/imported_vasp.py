"""In version 1 an imported VASP method held its tags as they were typed. Now equal physics reads the same.

Ids and names stay. An import finds a method by its settings.
"""

import re

from hullward.schemas.migrations import Stored

_FUNCTIONAL_OF_POTCAR = {"PAW_PBE": "PE", "PAW_GGA": "91", "PAW": "CA"}
_AS_GOOD_AS_NONE = {
    "KSPACING": 0.5,
    "AEXX": 0.25,
    "LASPH": False,
    "LSORBIT": False,
    "LHFCALC": False,
    "IVDW": 0,
}


def migrate(stored: Stored) -> None:
    for method in list(stored["methods"].find({"engine": "import", "settings.ISMEAR": {"$exists": True}})):
        settings = method["settings"]
        for tag in ("GGA", "PREC", "METAGGA", "XC", "LIBXC1", "LIBXC2"):
            word = re.split(r"[\s!#(;]", str(settings.pop(tag, None)).strip().upper())[0]
            if word.strip(".") not in ("", "--", "NONE", "F", "FALSE"):
                settings[tag] = word[: {"GGA": 2, "PREC": 1}.get(tag)]
        titles = (method.get("pseudopotentials") or {}).values()
        if implied := min((_FUNCTIONAL_OF_POTCAR.get(title.split()[0], "") for title in titles), default=""):
            settings.setdefault("GGA", implied)
        if "ENCUT" in settings:
            settings["ENCUT"] = round(float(settings["ENCUT"]), 1)
        if settings["ISMEAR"] in (-4, -5):
            settings.pop("SIGMA", None)
        kept = {tag: value for tag, value in settings.items() if value != _AS_GOOD_AS_NONE.get(tag)}
        stored["methods"].update_one({"_id": method["_id"]}, {"$set": {"settings": kept}})
