from decimal import Decimal

import numpy as np
import pandas
import pytest

from steel_jax.sysid.logs import read_log

PLAIN = "time,q 1,tau\n2,0.5,-1\n2.25,,3e-2\n3,1.5,0\n"
TIMES, VALUES = [0, 0.25, 1], [[0.5, -1], [np.nan, 0.03], [1.5, 0]]
SAVED = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "padded": PLAIN.replace(",", " , "),
    "aligned": "# time is in s\n# time  q_1  tau\n  2   0.5  -1\n2.25   nan  3e-2\n  3   1.5   0\n",
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in PLAIN.split("\n")),
    "title": 'Run 3, the 12" arm\nTime,12:00\n\n' + PLAIN,
    "ros": "%" + PLAIN,
    "retyped": PLAIN.replace("time,q 1", "Time,Q_1 ").replace("-1", "\N{MINUS SIGN}1"),
    "empty rows": PLAIN.replace("-1\n", "-1\n\n  \n") + ",,\n\n",
    "trailing separator": PLAIN.replace("\n", ",\n").replace("tau,", "tau"),
    "text column": PLAIN.replace("\n", ",walk\n"),
}


@pytest.fixture
def read(tmp_path):
    def read(text, **keywords):
        (tmp_path / "log.csv").write_bytes(text.encode(keywords.get("encoding", "utf-8")))
        return read_log(tmp_path / "log.csv", **keywords)

    return read


def assert_is_the_sample(log):
    times, values = log["q 1", "tau"]
    np.testing.assert_array_equal(times, TIMES)
    np.testing.assert_array_equal(values, VALUES)


@pytest.mark.parametrize("form", SAVED)
def test_file_reads_the_same_however_it_was_saved(read, form):
    assert_is_the_sample(read(SAVED[form]))


def test_decimal_comma_and_encoding_are_options(read):
    text = PLAIN.replace(",", ";").replace(".", ",")
    assert_is_the_sample(read(text, decimal=",", encoding="utf-16"))
    with pytest.raises(ValueError, match=r"line 3: time is '2,25'.*decimal=\",\""):
        read(text)
    with pytest.raises(ValueError, match=r"line 4: q 1 is '1\.500'"):
        read(text.replace("1,5", "1.500"), decimal=",").values("q 1")


def test_frames_and_mappings_read_like_files():
    columns = {"time": [2, 2.25, 3], "q 1": [0.5, None, 1.5], "tau": np.array([-1, 0.03, 0])}
    frame = pandas.DataFrame(columns)
    for source in (
        columns,
        frame,
        frame.set_index("time"),
        frame.set_index("time", drop=False),
        frame.convert_dtypes(),
    ):
        assert_is_the_sample(read_log(source))
    log = read_log({"time": TIMES, "both": VALUES, "on": [True, False, True]})
    np.testing.assert_array_equal(log.values("both", "on"), np.c_[VALUES, [1, 0, 1]])
    assert log["on"][1].shape == (3, 1)


def test_stamps_keep_their_nanoseconds_and_share_a_clock(read):
    first = read("time,a\n1700000000000000001,0\n\n1700000000000000004,0\n", time_unit=1e-9)
    assert first.origin == Decimal("1700000000.000000001") and first.times.tolist() == [0, 3e-9]
    later = pandas.to_datetime(["2023-11-14 22:13:20.000000003"])
    for log in (
        read("time,a\n1700000000.000000003,0\n", origin=first.origin),
        read("time,a\n2023-11-14T23:13:20.000000003+01:00,0\n", origin=first.origin),
        read("time,a\n14/11/2023 22:13:20.000000003,0\n", origin=first.origin, time_format="%d/%m/%Y %H:%M:%S.%f"),
        read_log({"time": later}, origin=first.origin),
        read_log(pandas.DataFrame({"time": later.tz_localize("UTC").tz_convert("Asia/Tokyo")}), origin=first.origin),
        read_log({"time": np.array([2], "timedelta64[ns]")}, origin=0),
    ):
        assert log.times.tolist() == [2e-9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("time,tau\n", "needs rows"),
        ("t,tau\n0,1\n", r"no column 'time'.*time=.*\['t', 'tau'\]"),
        ("time,torque\n0,1\n", r"no column 'tau'.*torque"),
        ("time,tau,tau\n0,1,2\n", "2 columns named 'tau'"),
        ("title\ntime,tau\n0,1\n\n1,#DIV/0!\n", "line 5: tau is '#DIV/0!'"),
        ("time,tau\n0,inf\n", "line 2: tau is 'inf'"),
        ("time,tau\nms,Nm\n0,1\n", "line 2: time is 'ms'.*remove a row"),
        ("time,tau\n0,1\ntime,tau\n1,1\n", "line 3: time is 'time'"),
        ("time,tau\n0,1\n,1\n", "line 3: time is missing"),
        ("time,tau\n1,1\n0.5,1\n", "line 3: time goes back by 0.5 s"),
        ("time,tau\n0,5,1,5\n", "do not fit the 2 names"),
        ("time,tau\n0,1\n1,1,5\n", "do not fit the 2 names.*line 3"),
        ("time,tau\n1700000000000,1\n", "time_unit=1e-3"),
        ("time,tau\n01/02/2024 10:00:00,1\n", "line 2: time is '01/02/2024 10:00:00'.*time_format"),
    ],
)
def test_bad_log_is_refused_with_the_place_and_the_cause(read, text, message):
    with pytest.raises((KeyError, ValueError), match=message):
        read(text).values("tau")


def test_arrays_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match=r"equally long.*'a': 1"):
        read_log({"time": [0, 1], "a": [0]})
