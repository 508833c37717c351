import json

import numpy as np
import pandas as pd
import pytest
from ase.units import kB
from scipy.optimize import brentq
from scipy.special import xlogy

from hullward.thermo.free_energy import FreeEnergy

SMALL = (
    "--atoms",
    108,
    "--steps",
    240,
    "--repeats",
    2,
    "--max-dissipation",
    0.3,
    "--temperatures",
    750,
    1050,
)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_free_energies_run_on_workers_and_serve_the_diagram(db, cli, eam_file, tmp_path):
    common = ("--potential", eam_file, *SMALL, "--out", tmp_path)
    cli("free-energy", "Al", "liquid:Al", *common, "--submit")
    assert not db.results.count_documents({})
    cli("worker")
    stored = list(db.results.find())
    assert "Al_fcc → liquid Al" in cli("free-energy", "Al", "liquid:Al", *common).output
    assert list(db.results.find()) == stored and len(stored) == 2
    (melting,) = summary(tmp_path)["transitions"]

    diagram = (
        "diagram",
        "Al-Mg",
        *common,
        "--mixtures",
        1,
        "--melt-order",
        0,
        "--defect-atoms",
        32,
        "--samples",
        4,
    )
    cli(*diagram, "--defects", "enthalpy")
    assert db.results.count_documents({"kind": "free energy"}) == 5
    points = pd.read_csv(tmp_path / "invariants.csv").set_index("reaction")
    assert points.temperature["liquid → Al_fcc"] == pytest.approx(melting["temperature"], abs=0.1)
    assert pd.read_csv(tmp_path / "boundaries.csv").x_right_error.max() > 0

    cli(
        "diagram",
        "Al-Mg",
        "--tdb",
        tmp_path / "model.tdb",
        "--temperatures",
        750,
        1049,
        "--out",
        tmp_path / "again",
    )
    again = pd.read_csv(tmp_path / "again/invariants.csv")
    assert list(again.temperature) == pytest.approx(list(points.temperature), abs=0.3)


def test_a_rejected_phase_fails_the_command(db, cli, eam_file, tmp_path):
    hot = ("--potential", eam_file, *SMALL[:-2], 2500, 2500, "--out", tmp_path)
    assert "Al_fcc has no free energy: it melted" in cli("free-energy", "Al", *hot, fails=True).output
    assert pd.read_csv(tmp_path / "free_energies.csv").empty


def test_a_metastable_diagram(db, cli, shared, tmp_path):
    tdb = ("--tdb", shared / "potentials/Al-Mg_Zhong.tdb", "--out", tmp_path)
    cli("diagram", "Al-Mg", *tdb, "--without", "almg_beta", "ALMG_EPSILON", "ALMG_GAMMA")
    assert sorted(summary(tmp_path)["stable"]) == ["FCC_A1", "HCP_A3", "LIQUID"]
    assert [point["kind"] for point in summary(tmp_path)["invariants"]] == ["melting", "melting", "eutectic"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Al-Mg-Ca"], "not Ca"),
        (["Al"], "two elements"),
        (["Al-Mg", "--without", "beta"], "no phase 'beta'"),
        (["Al-Mg", "--phase", "Ca:bcc"], "holds Ca"),
        (["Al-Mg", "--phase", "Al:cubic"], "no lattice"),
        (["Al-Mg", "--phase", "gamma=missing.cif"], "neither a file"),
        (["Al-Mg", "--mixtures", 1], "2 to 19 mixtures"),
        (["Al-Mg", "--temperatures", 900, 300], "must rise"),
        (["Al-Mg", "--reference", "mp-2019"], "no structures"),
    ],
)
def test_bad_requests_are_refused_before_any_work(db, cli, eam_file, tmp_path, arguments, message):
    assert (
        message in cli("diagram", *arguments, "--potential", eam_file, "--out", tmp_path, fails=True).output
    )
    assert not db.results.count_documents({})


def test_a_phase_that_dissipates_too_much_gets_more_steps(db, cli, eam_file, tmp_path):
    options = ("--atoms", 100, "--steps", 120, "--repeats", 2, "--temperatures", 700, 700, "--out", tmp_path)
    command = ("free-energy", "Al", "--potential", eam_file, *options, "--max-dissipation", 0)
    assert "dissipated" in cli(*command, fails=True).output
    assert sorted(db.results.distinct("inputs.steps")) == [120, 240, 480]


@pytest.mark.parametrize(
    ("terms", "options", "melts", "order"),
    [
        ([-0.2, -0.1], (), 5, 1),
        ([-0.2, -0.1, -0.15, -0.15], (), 9, 3),
        ([-0.2, -0.1, -0.15, -0.15], ("--submit",), 9, 3),
        ([-0.2, -0.1, -0.15], ("--mixtures", 3), 5, 2),
    ],
)
def test_the_melt_gets_the_terms_and_mixtures_that_it_needs(
    db, cli, eam_file, tmp_path, monkeypatch, terms, options, melts, order
):
    """Closed forms stand in for the dynamics. The crystals are at 0, and both melt at 1,000 K."""

    def gibbs(x, t):
        ideal = kB * t * (xlogy(x, x) + xlogy(1 - x, 1 - x))
        return 1.2 * kB * (1000 - t) + ideal + x * (1 - x) * np.polyval(terms[::-1], 1 - 2 * x)

    kelvin, covariance = np.geomspace(750, 1050, 13), np.full((13, 13), 1e-4**2)

    def liquid(model, fractions, *_):
        return FreeEnergy(fractions, True, kelvin, gibbs(fractions.get("Mg", 0), kelvin), covariance, 100)

    def solid(model, crystal, *_):
        return FreeEnergy({crystal.symbols[0]: 1.0}, False, kelvin, 0 * kelvin, covariance, 100)

    monkeypatch.setattr("hullward.flows.free_energy.liquid_free_energy", liquid)
    monkeypatch.setattr("hullward.flows.free_energy.solid_free_energy", solid)
    quick = ("--defects", "none", "--samples", 0, "--out", tmp_path)
    cli("diagram", "Al-Mg", "--potential", eam_file, *SMALL, *quick, *options)
    if "--submit" in options:
        cli("worker")
    found = summary(tmp_path)
    assert (len(found["free_energies"]) - 2, found["melt_order"], found["warnings"]) == (melts, order, [])
    assert db.results.count_documents({"kind": "free energy"}) == melts + 2
    # On the liquidus, the melt's tangent meets the crystal of Al.
    liquidus = brentq(lambda x: gibbs(x, 800) - x * (gibbs(x + 1e-6, 800) - gibbs(x, 800)) / 1e-6, 1e-3, 0.3)
    ties = pd.read_csv(tmp_path / "boundaries.csv").query("temperature == 800 and left == 'Al_fcc'")
    assert ties.x_right.item() == pytest.approx(liquidus, abs=1e-3)
