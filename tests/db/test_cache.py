import pytest
from jobflow import Flow, job
from mongoengine import FloatField

from hullward.db import cache, names, store
from hullward.db.datasets import freeze_dataset
from hullward.errors import InputError
from hullward.flows.outputs import Output, id_of
from hullward.flows.run import run_flow
from hullward.schemas import Dataset, Model, Row, Study


class Square(Study):
    side = FloatField()
    area = FloatField()

    meta = {"collection": "squares"}  # noqa: RUF012


class Corner(Row):
    x = FloatField()

    meta = {"collection": "corners"}  # noqa: RUF012


class SquareOutput(Output):
    document = Square
    area: float


def measure(square):
    square.area = square.side**2


def test_a_study_is_redone_only_for_new_inputs_or_a_new_release(db, monkeypatch):
    first = cache.cached(Square(side=2), measure)
    assert cache.cached(Square(side=2.0), pytest.fail) == first
    assert cache.cached(Square(side=3), measure).area == 9
    assert cache.cached(Square(side=2), measure, "seed") != first
    monkeypatch.setattr(cache, "VERSION", "99")
    assert cache.cached(Square(side=2), measure).release == "99"
    assert db.squares.count_documents({"area": 4}) == 3


def test_rows_replace_those_of_an_attempt_that_was_killed(db):
    store.save_rows(Corner, "a", (Corner(x=x) for x in (7, 8, 9)))
    assert store.save_rows(Corner, "a", (Corner(x=x) for x in (2, 1))) == 2
    assert list(store.load_rows(Corner, "a")) == [{"x": 2}, {"x": 1}]
    assert store.load_ids(store.save_ids(["b", "a", "b"])) == ["b", "a", "b"]
    assert store.load_ids(store.save_ids([])) == []


def test_a_name_means_what_was_last_stored_under_it(db):
    for members in (["good"], ["bad"], ["good"]):
        dataset = freeze_dataset("$set", members)
        assert names.resolve(Dataset, "$set") == names.resolve(Dataset, dataset) == dataset
    with pytest.raises(InputError, match=r"no data set 'other'. Stored: \$set"):
        names.resolve(Dataset, "other")


@job
def square_job(side):
    return SquareOutput.of(cache.cached(Square(side=side), measure))


@job
def next_square(given):
    return SquareOutput.of(cache.cached(Square(side=store.load(Square, id_of(Square, given)).area), measure))


def test_a_job_takes_an_id_or_an_output_and_returns_a_typed_document(db):
    first = square_job(2)
    second = next_square(first.output)
    output = run_flow(Flow([first, second], second.output))
    assert (output.area, output.load().side) == (16, 4)
    assert run_flow(next_square(output)) == run_flow(next_square(output.id))
    with pytest.raises(InputError, match="needs a Model"):
        id_of(Model, output)
