import itertools

import numpy as np
import pytest

from hullward.errors import InputError
from hullward.surrogate import SiteGP, SiteKRR, composition_split, experts, gp
from hullward.surrogate.experts import Experts, nearest_labels, partition
from hullward.surrogate.periodic import encode_crystals

Z90 = 1.6449


@pytest.fixture(scope="module")
def split(labels):
    train, test = composition_split(labels[0], 1200, seed=5)
    return labels[0][train], labels[1][train], labels[0][test[:1500]], labels[1][test[:1500]]


@pytest.fixture(scope="module")
def model(split):
    return SiteGP(members=2, n_jobs=1).fit(*split[:2])


@pytest.fixture
def small_regions(monkeypatch):
    for name, value in {"SPLIT_DOMINANT": 100, "FEWEST": 200}.items():
        monkeypatch.setattr(experts, name, value)


def mae(model, X, y):
    return np.abs(model.predict(X) - y).mean()


def test_it_beats_the_papers_model_and_knows_its_errors(model, split):
    X, y = split[2:]
    mean, std = model.predict(X, return_std=True)
    errors = np.abs(mean - y)
    assert errors.mean() < 0.7 * mae(SiteKRR().fit(*split[:2]), X, y)
    assert model.held_out_mae_ == pytest.approx(errors.mean(), rel=0.3)
    # Calibrated on 120 crystals, so the coverage has a standard error of 0.03.
    assert (errors < Z90 * std).mean() == pytest.approx(0.9, abs=0.07)
    assert errors[std > np.median(std)].mean() > 1.5 * errors[std < np.median(std)].mean()


@pytest.mark.parametrize(("count", "draws"), [(20, 6), (100, 3)])
def test_few_labels_give_a_sane_model(split, count, draws):
    queries, truth = split[2:]
    results = []
    # Few labels calibrate only roughly, so coverage is a promise about the average draw.
    for rows in np.arange(count * draws).reshape(draws, count):
        X, y = split[0][rows], split[1][rows]
        mean, std = SiteGP(extrapolate=True).fit(X, y).predict(queries, return_std=True)
        errors = np.abs(mean - truth)
        results.append(
            [
                errors.mean(),
                mae(SiteKRR(extrapolate=True).fit(X, y), queries, truth),
                np.mean(errors < Z90 * std),
            ]
        )
    ours, papers, coverage = np.mean(results, axis=0)
    assert ours < papers
    assert coverage > 0.8


@pytest.mark.parametrize("sites", [[0, 1, 2, 3], [3]], ids=["anywhere", "on one site"])
def test_an_unseen_element_gets_a_wide_interval(split, sites):
    X, y, queries, truth = split
    without, asked = (X[:, sites] != "Se").all(axis=1), queries[:, 3] == "Se"
    model = SiteGP(members=1, steps=60, extrapolate=True).fit(X[without][:560], y[without][:560])
    mean, std = model.predict(queries, return_std=True)
    assert (np.abs(mean - truth) < Z90 * std)[asked].mean() >= 0.85
    assert std[asked].min() > np.median(std)


def test_the_covariance_has_the_variances_and_knows_twins(model):
    X = [["Al", "Na", "K", "F"], ["Na", "Al", "K", "F"], ["Al", "Na", "Rb", "F"], ["Bi", "Xe", "Li", "Sn"]]
    mean, covariance = model.predict(X, return_cov=True)
    std = model.predict(X, return_std=True)[1]
    correlation = covariance / np.outer(std, std)
    np.testing.assert_array_equal(mean, model.predict(X))
    np.testing.assert_allclose(np.diag(correlation), 1)
    assert correlation[0, 1] > 0.95 > correlation[0, 2] > 0.3 > abs(correlation[0, 3])


def test_approximate_deviations_follow_the_exact_ones(model, monkeypatch):
    monkeypatch.setattr(gp, "PROBES", 4000)
    places = np.random.default_rng(1).integers(39, size=(300, 4))
    exact = model.predict(np.array(model.elements_)[places], return_std=True)[1]
    ratios = np.log(model.approximate_std_all(model.elements_)[tuple(places.T)] / exact)
    assert np.sqrt(np.square(ratios).mean()) < 0.6 * np.log(exact).std()
    few = [["Al"], ["Na", "Li"], ["K"], ["F", "Cl", "Br"]]
    expected = model.predict(list(itertools.product(*few)), return_std=True)[1]
    np.testing.assert_array_equal(model.approximate_std_all(few).ravel(), expected)


def test_experts_equal_the_textbook_formulas(model, split, small_regions):
    kernel, noise, codes, y = model._experts[0].kernel, 1e-3, model.codes_, split[1]
    regions = partition(codes, model.counts_, model.symmetry_)
    local = Experts(kernel, noise, codes, regions, nearest_labels(kernel, codes, regions))
    queries = encode_crystals([*split[2][:30], ["Al", "Na", "K", "Fe"]], "ABCD")
    everything = np.concatenate([codes, queries])
    prior = kernel.matrix(everything, everything) + noise * np.eye(len(everything))
    errors = np.eye(len(everything))[len(codes) :]
    for index, query in enumerate(queries):
        (rows,) = [rows for region, rows in zip(regions, local.subsets, strict=True) if region[3, query[3]]]
        assert set(np.flatnonzero(codes[:, 3] == query[3])) < set(rows)
        errors[index, rows] = -np.linalg.solve(prior[np.ix_(rows, rows)], prior[rows, len(codes) + index])
    expected_mean, expected = -errors[:, : len(codes)] @ y, errors @ prior @ errors.T
    assert len(regions) == 39
    np.testing.assert_allclose(local.mean(local.solve(y), queries), expected_mean, atol=1e-8)
    np.testing.assert_allclose(local.posterior(y, queries), [expected_mean, np.diag(expected)], atol=1e-8)
    np.testing.assert_allclose(local.covariance(queries), expected, atol=1e-8)


def test_a_model_split_twice_predicts_its_grid(split, small_regions, monkeypatch):
    monkeypatch.setattr(experts, "SPLIT_ANY", 100)
    X = split[0][:300].copy()
    X[:, 3] = np.where(np.arange(300) < 250, "F", "Cl")
    model = SiteGP(members=1, steps=3, validate=False).fit(X, split[1][:300])
    elements = ["F", "Cl", "Na", "Bi"]
    queries = list(itertools.product(*[elements] * 4))
    assert len(model.regions_) > 30
    np.testing.assert_allclose(model.predict_all(elements).ravel(), model.predict(queries), atol=1e-8)


def test_the_number_of_processes_changes_nothing(split, monkeypatch):
    one, two = (SiteGP(members=2, steps=8, n_jobs=jobs).fit(*split[:2]) for jobs in (1, 2))
    np.testing.assert_array_equal(one.alpha_, two.alpha_)
    np.testing.assert_array_equal(one.held_out_std_, two.held_out_std_)
    for name in ("LONG_STD", "LONG_GRID"):
        monkeypatch.setattr(gp, name, 0)
    np.testing.assert_array_equal(*(model.predict_all(model.elements_[:6]) for model in (one, two)))
    np.testing.assert_array_equal(*(model.predict(split[2], return_std=True) for model in (one, two)))


def test_requests_that_cannot_be_met_are_refused(model, split):
    X, y = split[0][:20], split[1][:20]
    with pytest.raises(InputError, match="validate=True"):
        SiteGP(steps=2, validate=False).fit(X, y).predict(X, return_std=True)
    with pytest.raises(InputError, match="members must be"):
        SiteGP(members=0).fit(X, y)
    with pytest.raises(InputError, match="return_std or return_cov"):
        model.predict(X, return_std=True, return_cov=True)
    with pytest.raises(InputError, match="up to 10,000"):
        model.predict(np.tile(X, (501, 1)), return_cov=True)
