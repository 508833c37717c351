"""What both models must do."""

import io
import itertools
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, cross_val_score

from hullward.crystals.prototypes.prototype import get_prototype
from hullward.errors import InputError
from hullward.surrogate import composition_groups, composition_split, from_arrays, learning_curve, make_model
from hullward.surrogate.periodic import SYMBOLS

QUICK = {"krr": {}, "gp": {"steps": 12}}


@pytest.fixture(scope="module", params=QUICK)
def blank(request):
    return make_model(request.param, **QUICK[request.param])


@pytest.fixture(scope="module")
def model(blank, labels):
    return clone(blank).fit(labels[0][:120], labels[1][:120])


def test_predict_all_agrees_with_predict_and_with_the_symmetry(model):
    elements = ["F", "Na", "Al", "K", "H"]
    whole = model.predict_all(elements)
    np.testing.assert_allclose(
        whole.ravel(), model.predict(list(itertools.product(*[elements] * 4))), atol=1e-9
    )
    np.testing.assert_allclose(whole, whole.swapaxes(0, 1), atol=1e-12)
    block = model.predict_all([["Al"], elements, ["K", "Na"], elements[:2]])
    np.testing.assert_allclose(block, whole[2:3, :, [3, 1], :2], atol=1e-9)


def test_a_stored_model_predicts_the_same(model, labels):
    settings, arrays = model.to_arrays()
    np.savez(file := io.BytesIO(), **arrays)
    restored = from_arrays(json.loads(json.dumps(settings)), np.load(io.BytesIO(file.getvalue())))
    np.testing.assert_array_equal(restored.predict(labels[0][:300]), model.predict(labels[0][:300]))
    assert (restored.elements_, restored.held_out_mae_) == (model.elements_, model.held_out_mae_)
    with pytest.raises(InputError, match="Fit it again"):
        from_arrays({**settings, "format": 0}, arrays)


def test_a_fit_is_repeatable_and_reads_a_data_frame_by_name(model, labels):
    frame = pd.DataFrame(labels[0][:120], columns=list("ABCD")).assign(note="x")[["note", *"DCBA"]]
    again = clone(model).set_params(prototype=get_prototype("elpasolite")).fit(frame, list(labels[1][:120]))
    np.testing.assert_array_equal(again.predict(frame), model.predict(labels[0][:120].tolist()))
    assert json.loads(json.dumps(again.to_arrays()[0]))["parameters"]["prototype"] == "elpasolite"


def test_no_label_reaches_the_held_out_prediction_of_its_composition(blank, labels):
    X = np.concatenate([labels[0][:40], labels[0][:1, [1, 0, 2, 3]]])
    y = labels[1][[*range(40), 0]]
    first = clone(blank).fit(X, y).held_out_
    y[[0, 40]] += 3
    second = clone(blank).fit(X, y).held_out_
    assert np.isfinite(first).all()
    np.testing.assert_allclose(first[[0, 40]], second[[0, 40]], atol=1e-12, rtol=0)
    assert not np.allclose(first, second)


def test_cross_validation_works_on_transition_metals(blank, shared):
    table = pd.read_csv(shared / "materials-project/thcr2si2.csv")
    X = table[list("ABC")]
    model = clone(blank).set_params(prototype="ThCr2Si2", extrapolate=True, validate=False)
    folds = list(GroupKFold(4).split(X, groups=composition_groups(X, "ThCr2Si2")))
    ours, constant = (
        -cross_val_score(regressor, X, table.e_form, cv=folds, scoring="neg_mean_absolute_error").mean()
        for regressor in (model, DummyRegressor(strategy="median"))
    )
    assert ours < 0.7 * constant


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_fewest_labels_are_fitted(blank, labels, count):
    X, y = labels[0][:count], labels[1][:count]
    model = clone(blank).fit(X, y)
    assert np.abs(model.predict(X) - y).max() <= np.abs(y - y.mean()).max() / 2 + 1e-9
    assert np.isnan(model.held_out_mae_) == (count == 1)
    assert model.predict([]).shape == (0,)


def test_an_unseen_element_is_an_error(model):
    for ask in (lambda: model.predict([["Fe", "Na", "K", "F"]]), lambda: model.predict_all(["Fe", "F"])):
        with pytest.raises(InputError, match="No training crystal contains Fe"):
            ask()


def test_a_huge_space_is_refused_with_its_size(model):
    with pytest.raises(InputError, match="193,877,776 crystals"):
        model.predict_all(SYMBOLS)


@pytest.mark.parametrize("elements", ["NaF", [], [["Na"], ["F"]], ["Na", "Xx"], ["Na", ["K"], ["K"], ["F"]]])
def test_bad_lists_of_elements_are_refused(model, elements):
    with pytest.raises(InputError):
        model.predict_all(elements)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([["Al", "Na", "K", "Xx"]], [1.0], "Row 0 of X has 'Xx' on site D"),
        ([["Al", "Na", "K", None]], [1.0], "None on site D"),
        ([["Al", "Na", "K"]], [1.0], r"shape \(n, 4\)"),
        (["AlNaK2F6"], [1.0], r"shape \(n, 4\)"),
        ([["Al", "Na", "K", "F"]], [np.inf], "Row 0 of y"),
        ([["Al", "Na", "K", "F"]], ["low"], "must hold energies"),
        ([["Al", "Na", "K", "F"]], [1.0, 2.0], "one energy per row"),
        ([], [], "no labels"),
    ],
)
def test_bad_labels_are_refused(blank, X, y, message):
    with pytest.raises(InputError, match=message):
        blank.fit(X, y)
    with pytest.raises(NotFittedError):
        blank.predict([["Al", "Na", "K", "F"]])


def test_splits_keep_twins_together_and_are_nested(labels):
    X = np.concatenate([labels[0][:200], labels[0][:200, [1, 0, 2, 3]]])
    train, test = composition_split(X, 301)
    formulas = [(frozenset(row[:2]), *row[2:]) for row in X]
    assert (len(train), len(test)) == (300, 100)
    assert {formulas[i] for i in train}.isdisjoint(formulas[i] for i in test)
    assert set(composition_split(X, 100)[0]) < set(train)
    with pytest.raises(InputError, match="cannot be split"):
        composition_split(X, 400)


def test_the_learning_curve_is_that_of_separate_fits(labels):
    X, y = labels[0][:600], labels[1][:600]
    small, large = learning_curve(make_model("krr"), X, y, sizes=[300, 30], seed=4)
    train, test = composition_split(X, 300, seed=4)
    errors = make_model("krr", validate=False).fit(X[train], y[train]).predict(X[test]) - y[test]
    assert (large["n_train"], large["n_test"]) == (300, len(test))
    assert small["mae"] > large["mae"] == pytest.approx(np.abs(errors).mean())
