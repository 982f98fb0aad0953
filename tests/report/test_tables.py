import csv

import pandas as pd
import pytest

from jaxbayes.report.tables import write_table

IDS = ["007", "=1+1", "@sum", "-x", "-12.5", "+3", 'a,"b"', "Zoë"]
FRAME = pd.DataFrame({"=id": IDS, "score": [-1 / 3] * 8})


def test_csv_escapes_formulas_and_nothing_else(tmp_path):
    write_table(FRAME, tmp_path / "scores.csv")
    with (tmp_path / "scores.csv").open(encoding="utf-8", newline="") as file:
        ids, scores = zip(*csv.reader(file), strict=True)
    assert ids == ("'=id", "007", "'=1+1", "'@sum", "'-x", "-12.5", "+3", 'a,"b"', "Zoë")
    assert {float(score) for score in scores[1:]} == {-1 / 3}


@pytest.mark.parametrize("name", ["scores.parquet", "scores.pq"])
def test_parquet_changes_nothing(name, tmp_path):
    write_table(FRAME, tmp_path / name)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / name), FRAME)


@pytest.mark.parametrize(("name", "separator"), [("s.tsv", "\t"), ("s.csv.gz", ",")])
def test_the_name_chooses_the_form(name, separator, tmp_path):
    write_table(FRAME, tmp_path / name)
    assert pd.read_csv(tmp_path / name, sep=separator).shape == (8, 2)
