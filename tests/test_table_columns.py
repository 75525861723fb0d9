"""How columns are told apart, matched and encoded, and how an encoder is stored."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from encoded_tables import fitted_inputs, inputs_of, linear_r2, stored
from numpy.testing import assert_allclose, assert_array_equal

from auxcore.tables import TableEncoder

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_kinds_and_unused_columns(frame):
    encoder = TableEncoder.fit(frame)
    assert list(encoder.column_kinds.values()) == ["number", "number", "category", "date", "category", "number"]
    assert not encoder.is_numeric
    assert encoder.unused_columns == ["id"]


def test_columns_are_matched_by_name(frame):
    encoder = TableEncoder.fit(frame)
    shuffled = frame.iloc[:, ::-1].rename(columns={"Age": " AGE "}).assign(extra="x", CITY="Oslo")
    assert_array_equal(encoder.encode(shuffled), encoder.encode(frame))
    with pytest.raises(ValueError, match=r"lacks columns.*'income', 'city'"):
        encoder.encode(frame.drop(columns=["income", "city"]))
    with pytest.raises(ValueError, match="more than one column that could be 'Age'"):
        encoder.encode(shuffled.assign(age=1))


def test_names_that_differ_only_in_case_stay_distinct():
    table = pd.DataFrame({"t": [1, 2], "T": [3, 4]})
    encoder = TableEncoder.fit(table)
    assert_array_equal(encoder.encode(table[["T", "t"]].rename(columns={"T": "T "})), table)
    with pytest.raises(ValueError, match=r"lacks columns.*'T'"):
        encoder.encode(table[["t"]])


def test_categories_match_loosely_unless_that_merges_them():
    encoder = TableEncoder.fit({"c": ["a", "A", "Oslo", "07"] * 3})  # The levels sort as 07, A, Oslo, a.
    cells = ["a", "A", " a", " OSLO ", 7, 7.0, "unseen", "", None, np.nan, pd.NA]
    assert_array_equal(encoder.encode({"c": cells})[:, 0], [3, 1, 3, 2, 0, 0, -1, *[np.nan] * 4])
    assert not inputs_of(encoder, {"c": cells[6:]}).any()
    capped = TableEncoder.fit({"c": ["a", "a", "A"]}, max_levels=1)
    assert_array_equal(capped.encode({"c": ["a", "A"]})[:, 0], [0, -1])


def test_well_populated_levels_are_kept_and_leave_room_for_bins():
    shops = np.repeat(np.arange(2000), [10] * 1500 + [9] * 500)
    X = {"shop": shops, "x": np.linspace(0, 1, len(shops))}
    transform = TableEncoder.fit(X, categorical=["shop"], n_bins=8).column_transform
    assert (transform.indicator.sum(), transform.n_inputs) == (1500, 1500 + 1 + 8)


def test_large_categories_share_the_budget_of_levels():
    X = {name: np.arange(9000) % size for name, size in {"a": 900, "b": 700, "c": 300, "d": 3}.items()}
    for budget, sizes in (1303, [500, 500, 300, 3]), (400, [256, 256, 256, 3]):
        transform = TableEncoder.fit(X, categorical=list(X), max_levels=budget).column_transform
        assert np.bincount(transform.source).tolist() == sizes


def test_levels_are_counted_beyond_the_sample_and_identifiers_still_drop_out(monkeypatch):
    monkeypatch.setattr("auxcore.tables.encoder.MAX_SAMPLE_ROWS", 512)
    X = {"shop": [f"shop {i % 600}" for i in range(6000)], "id": [f"id {i}" for i in range(6000)]}
    encoder = TableEncoder.fit(X)
    assert (encoder.column_transform.n_inputs, encoder.unused_columns) == (600, ["id"])


def test_rare_levels_are_pooled_and_levels_capped():
    cells = [f"shop {i}" for i in range(40) for _ in range(5 + i)] + [f"free text {i}" for i in range(500)]
    assert fitted_inputs({"c": cells}).shape[1] == 40
    assert_array_equal(fitted_inputs({"c": cells}, max_levels=3).sum(axis=0), [42, 43, 44])


@pytest.mark.parametrize(
    "cells",
    [
        ["1", " 2.0 ", "NA", "4e0"],
        [Decimal(1), np.int8(2), None, 4.0],
        pd.array([1, 2, None, 4], "Int64"),
        pd.array([1, 2, None, 4], "Float32"),
        pd.array([1, 2, None, 4], "int64[pyarrow]"),
        pd.array(["1", "2", None, "4"], "string"),
        pd.arrays.SparseArray([1, 2, np.nan, 4]),
        pd.to_timedelta([1, 2, None, 4], unit="s"),
        pd.array([1, 2, None, 4], "duration[s][pyarrow]"),
        pd.Series([dt.timedelta(seconds=1), np.timedelta64(2, "s"), pd.NaT, pd.Timedelta("4s")], dtype=object),
    ],
)
def test_numbers_in_any_form(cells):
    table = pd.DataFrame({"x": cells})
    assert_array_equal(TableEncoder.fit(table).encode(table)[:, 0], [1, 2, np.nan, 4])


@pytest.mark.parametrize(
    "cells", [pd.array([True, False, None], "boolean"), [True, False, None], ["TRUE", "false", ""]]
)
def test_booleans(cells):
    assert_array_equal(fitted_inputs(pd.DataFrame({"x": cells})), [[1, 0], [0, 0], [0, 1]])


def test_declared_categories_and_padded_codes_are_not_numbers():
    table = pd.DataFrame({"a": pd.Categorical([1, 2, None]), "b": [1, 2, 3], "zip": ["02134", "10001", "10001"]})
    encoder = TableEncoder.fit(table, categorical=["b"])
    assert set(encoder.column_kinds.values()) == {"category"}
    assert_array_equal(encoder.encode(pd.DataFrame({"a": ["2"], "b": [3.0], "zip": [2134]})), [[1, 2, 0]])
    assert TableEncoder.fit(np.eye(2), categorical=[1]).column_kinds == {"x0": "number", "x1": "category"}


def test_text_among_numbers_is_an_error(frame):
    with pytest.raises(ValueError, match="'Age' holds numbers, but one cell is 'forty'"):
        TableEncoder.fit(frame).encode(frame.assign(Age="forty"))
    with pytest.raises(ValueError, match="'joined' holds dates, but one cell is 5"):
        TableEncoder.fit(frame).encode(frame.assign(joined=5))
    with pytest.raises(ValueError, match="'w' holds numbers, but one cell is '12 kg'"):
        TableEncoder.fit({"w": [*map(str, range(100)), "12 kg"]})
    with pytest.raises(ValueError, match="'w' holds numbers, but one cell is '0 kg'"):
        TableEncoder.fit({"w": [*map(str, range(1000)), "007", *(f"{i} kg" for i in range(8))]})
    assert TableEncoder.fit({"rooms": ["1", "2", "3+"]}).column_kinds == {"rooms": "category"}


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: days.astype("M8[ns]"),
        lambda days: days.dt.date,
        lambda days: days.astype(object),
        lambda days: days.dt.strftime("%Y-%m-%d"),
        lambda days: days.dt.strftime("%Y-%m-%dT02:00:00+02:00"),
        lambda days: days.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda days: days.dt.to_period("D"),
        lambda days: days.astype("date32[pyarrow]"),
        lambda days: days.astype("timestamp[ms][pyarrow]"),
    ],
)
def test_dates_in_any_form(convert):
    days = pd.Series([*pd.date_range("1969-01-01", periods=60, freq="11D"), pd.NaT])
    expected = fitted_inputs(pd.DataFrame({"d": days}))
    assert expected.shape[1] == 4 + 1 + 7  # Time, day of month and the year's cycle; a missing flag; weekdays.
    assert_array_equal(fitted_inputs(pd.DataFrame({"d": convert(days)})), expected)


@pytest.mark.parametrize("wrap", [np.asarray, lambda cells: np.array(list(cells), object)])
@pytest.mark.parametrize(
    ("dtype", "seconds"),
    [("m8[M]", 2629746), ("m8[Y]", 31556952), ("m8[W]", 604800), ("m8[as]", 1e-18), ("M8[as]", 1e-18)],
)
def test_times_in_any_unit(dtype, seconds, wrap):
    X = {"term": wrap(np.array([1000, 3000, "NaT"], dtype))}
    assert_allclose(TableEncoder.fit(X).encode(X)[:, 0], [1000 * seconds, 3000 * seconds, np.nan], rtol=1e-6)


def test_calendar_features_carry_the_cycles(frame):
    when = frame["joined"].dt
    inputs = fitted_inputs(frame[["joined"]])
    for signal in when.day_of_week >= 5, when.day, np.sin(when.hour * np.pi / 12), np.cos(when.day_of_year / 58.1):
        assert linear_r2(inputs, signal.to_numpy(float)) > 0.98
    assert fitted_inputs({"d": ["2024-05-01", "2024-05-02", "2024-05-04"]}).shape[1] == 1


@pytest.mark.parametrize("form", ["objects", "lists", "dict", "records", "text", "pyarrow", "polars"])
def test_every_container_encodes_alike(frame, form):
    frame["city"] = frame["city"].astype("category").where(frame.index > 3)
    table = {
        "objects": frame.to_numpy,
        "lists": lambda: frame.to_numpy().tolist(),
        "dict": lambda: frame.to_dict("list"),
        "records": lambda: frame.to_records(index=False),
        "text": lambda: frame.astype(str),
        "pyarrow": lambda: pytest.importorskip("pyarrow").table(frame),
        "polars": lambda: pytest.importorskip("polars").from_pandas(frame),
    }[form]()
    expected = fitted_inputs(frame)
    assert_allclose(fitted_inputs(table), expected)
    assert_allclose(inputs_of(TableEncoder.fit(frame), table), expected)


def test_a_row_encodes_alike_alone_and_across_blocks(frame, monkeypatch):
    encoder = TableEncoder.fit(frame)
    whole = encoder.encode(frame)
    assert_array_equal(encoder.encode(frame.iloc[[7]]), whole[[7]])
    assert encoder.encode(frame.iloc[:0]).shape == (0, whole.shape[1])
    monkeypatch.setattr("auxcore._rows.BLOCK_ROWS", 64)
    assert_array_equal(encoder.encode(pd.concat([frame] * 3)), np.tile(whole, (3, 1)))


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.ones(3), {}, "Reshape your data"),
        (np.ones((0, 3)), {}, "0 sample"),
        (np.ones((3, 3)), {"rows": []}, "0 sample"),
        (np.ones((3, 0)), {}, "0 feature"),
        (np.ones((3, 1), complex), {}, "Complex"),
        (pd.DataFrame({"z": [1j, 2]}), {}, "Complex"),
        (np.array([[1], [np.inf]]), {}, "infinity"),
        ({"x": ["1", "-inf"]}, {}, "'x' contains infinity"),
        ({"x": [1, 10**400]}, {}, "'x' contains infinity"),
        ({"x": [1], "y": [1, 2]}, {}, "one length"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "more than one column named 'a'"),
        ({"id": [f"n{i}" for i in range(99)]}, {}, "nothing to learn from"),
        (np.eye(2), {"n_bins": -1}, "n_bins"),
        ({"x": [1]}, {"categorical": ["y"]}, "lacks"),
    ],
)
def test_bad_training_input_is_refused(X, options, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder.fit(X, **options)


def test_bad_later_input_is_refused(frame):
    with pytest.raises(ValueError, match=r"X has 2 features.*expecting 3"):
        TableEncoder.fit(np.eye(3)).encode(np.eye(2))
    with pytest.raises(ValueError, match="'income' contains infinity"):
        TableEncoder.fit(frame).encode(frame.assign(income=np.inf))
    with pytest.raises(TypeError, match="'city': each cell"):
        TableEncoder.fit(frame).encode(frame.assign(city=[["a"]] * len(frame)))


@pytest.mark.parametrize("levels", [["False", "True"], ["FALSE", "TRUE"], [False, True], [0, 1]])
@pytest.mark.parametrize("later", [[True, False], ["true", "false"], [1, 0]])
def test_a_boolean_category_matches_however_it_was_read(levels, later):
    encoder = TableEncoder.fit(pd.DataFrame({"open": pd.Categorical(levels * 5)}))
    assert_array_equal(inputs_of(encoder, pd.DataFrame({"open": later})), [[0, 1], [1, 0]])


@pytest.mark.parametrize("frequency", ["M", "Q", "W"])
def test_periods_are_dates(frequency):
    periods = pd.period_range("2001-01-01", periods=40, freq=frequency)
    encoder = TableEncoder.fit(pd.DataFrame({"when": periods}))
    assert encoder.column_kinds == {"when": "date"}
    assert_array_equal(*(encoder.encode(pd.DataFrame({"when": it})) for it in (periods, periods.to_timestamp())))


def test_times_of_day_are_seconds():
    X = pd.DataFrame({"at": [dt.time(0, 0, 1, 500_000), dt.time(13, 30), None]})
    assert_array_equal(TableEncoder.fit(X).encode(X)[:, 0], [1.5, 48_600, np.nan])


def test_a_lazy_frame_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"X\.collect\(\)"):
        TableEncoder.fit(pytest.importorskip("polars").LazyFrame({"a": [1, 2]}))


@pytest.mark.parametrize(
    "form",
    ["{},200", "${}.50", "{} %", "{}.5 kg", "03/04/20{}", "3 Apr 20{} 10:00", "Sun, 18 Aug 20{}", "12:{}", "20{}-03"],
)
def test_formatted_numbers_and_dates_are_not_dropped_in_silence(form):
    X = {"size": np.arange(40), "text": [form.format(number) for number in range(10, 50)]}
    with pytest.warns(UserWarning, match="'text' is read as categories"):
        TableEncoder.fit(X)


NAMES_WITH_DIGITS = ["id{}", "021{}", "{} Main St", "12{} AB", "Ver 1.2.{}"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("form", "declared"), [*((form, []) for form in NAMES_WITH_DIGITS), ("${}", ["text"])])
def test_identifiers_and_declared_categories_bring_no_warning(form, declared):
    X = {"size": np.arange(40), "text": [form.format(number) for number in range(10, 50)]}
    assert TableEncoder.fit(X, categorical=declared).unused_columns == ["text"]


def test_a_list_of_dicts_is_a_table():
    rows = [{"age": 31, "city": "Oslo"}, {"city": "Lima"}, {"city": "Oslo", "age": 58}]
    assert_array_equal(TableEncoder.fit(rows).encode(rows), [[31, 1], [np.nan, 0], [58, 1]])


def test_encoder_state_and_pickle_round_trip(frame):
    for X in frame, frame.to_numpy(), frame[["Age", "income"]].to_numpy():
        encoder = TableEncoder.fit(X, n_bins=4)
        for copy in TableEncoder.from_state(*stored(encoder)), pickle.loads(pickle.dumps(encoder)):
            assert_array_equal(inputs_of(copy, X), inputs_of(encoder, X))
            assert copy.column_kinds == encoder.column_kinds


@pytest.mark.parametrize(
    "damage",
    [
        lambda settings, arrays: settings.pop("dtype"),
        lambda settings, arrays: settings.update(dtype="object"),
        lambda settings, arrays: settings.update(n_features=10**12),
        lambda settings, arrays: settings.update(n_features=10**12, columns=None, has_names=False),
        lambda settings, arrays: settings.update(columns=None),
        lambda settings, arrays: settings["columns"][0].update(kind="picture"),
        lambda settings, arrays: settings["columns"][2].update(levels=[1, 2]),
        lambda settings, arrays: settings["columns"][2].update(levels=["Oslo"]),
        lambda settings, arrays: settings["columns"][3].update(features=["moon"]),
        lambda settings, arrays: arrays.pop("scale"),
        lambda settings, arrays: arrays.update(scale=arrays["scale"] * np.nan),
        lambda settings, arrays: arrays.update(shift=arrays["shift"][1:]),
        lambda settings, arrays: arrays.update(source=arrays["source"] + 99),
    ],
)
def test_damaged_encoder_state_is_refused(frame, damage):
    settings, arrays = stored(TableEncoder.fit(frame))
    damage(settings, arrays)
    with pytest.raises(ValueError, match="damaged"):
        TableEncoder.from_state(settings, arrays)
