import pandas as pd
import pytest

from jaxbayes import InputError
from jaxbayes.readers.sources import read_table
from jaxbayes.readers.times import TimeReader

TIMES = pd.DatetimeIndex(["2024-03-02", "2024-03-25"]).as_unit("us")
FORMATS = ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y %H:%M"]
FORMATS += ["%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d/%m/%y", "%m/%d/%Y %I:%M %p"]


def read(cells, stated=None):
    return TimeReader("at", stated).read(read_table({"at": cells})).to_pylist()


@pytest.mark.parametrize(
    "cells",
    [
        *(TIMES.strftime(format) for format in FORMATS),
        *(TIMES.asi8 // unit for unit in (1, 10**3, 10**6)),
        [20240302, 20240325],
        [202403020000, 202403250000],
        [45353, 45376.0],
        ["2024-03-02 00:00:00 UTC", "2024-03-25 00:00:00.000 UTC"],
        ["02/03/2024", "25/03/2024 00:00"],
        TIMES.date,
        TIMES.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        ["2024-03-02 02:00:00+02:00", "2024-03-25"],
    ],
)
def test_every_spelling_gives_the_same_times(cells):
    assert read([*cells, None]) == [*TIMES.asi8, None]


def test_what_cannot_be_told_is_named():
    with pytest.raises(InputError, match="row 2: '02/03/2024' could have its day, month and year"):
        read(["01/01/2024", "02/03/2024"])
    assert read(["02/03/2024"], "%d/%m/%Y") == [TIMES.asi8[0]]
    with pytest.raises(InputError, match="row 3: 'later' is not a time"):
        read(["2024-01-01", "2024-01-02", "later"])
    for cells in ([240302, 240325], ["01032024"], ["24-03-02", "24-03-25"]):
        with pytest.raises(InputError, match="time_format"):
            read(cells)
    assert read([240302, None], "%y%m%d") == [TIMES.asi8[0], None]
    assert read(["86400", "NULL"], "seconds") == read([1, None])
