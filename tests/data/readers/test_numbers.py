import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantcli.errors import InputError
from tests.data.builders import opened, quick, read, written

PAIR = "float[n,2] x"


def rows(path, model=PAIR, **options):
    return [row for batch in read(path, model, **options) for row in batch["x"].tolist()]


@quick
@given(
    values=st.lists(st.tuples(*[st.floats(-1e6, 1e6, width=32)] * 2), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t "),
    has_header=st.booleans(),
)
def test_what_numpy_saves_is_read_back(tmp_path, values, delimiter, has_header):
    header = f"width{delimiter}depth" if has_header else ""
    np.savetxt(text := io.StringIO(), values, delimiter=delimiter, header=header)
    assert rows(written(tmp_path / "a.csv", text.getvalue())) == list(map(list, values))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id,a,name,b,label\n7,1.5,ann,2,0\n9,-3,bob,4,1\n", {}),
        (",a,b\n0,1.5,2\n1,-3,4\n2,5,6\n", {}),
        ("a;b\n1,5;2\n-3;4\n", {}),
        ("b,c,a\n2,0,1.5\n4,0,-3\n", {"column": ["a", "b"]}),
        ("c,a,b\n0,1.5,2\n0,-3,4\n", {"column": ["a:3"]}),
    ],
)
def test_the_features_are_found(tmp_path, content, options):
    assert rows(written(tmp_path / "a.csv", content), **options)[:2] == [[1.5, 2], [-3, 4]]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_an_input_a_column(tmp_path, name):
    table = [
        {"Home town": "Ely", "age": 2**60 + 1, "fare": None},
        {"Home town": "Rye", "age": 3, "fare": 0.5},
    ]
    written(tmp_path / "a.csv", f"Home town,age,fare\nEly,{2**60 + 1},\nRye,3,0.5\n")
    written(tmp_path / "a.jsonl", "\n".join(map(json.dumps, table)))
    pq.write_table(pa.Table.from_pylist(table), tmp_path / "a.parquet")
    (batch,) = read(tmp_path / name, "float[n,1] fare, string[n,1] Home_town, int64[n] age")
    np.testing.assert_array_equal(batch["fare"], [[np.nan], [0.5]])
    assert batch["Home_town"].tolist() == [["Ely"], ["Rye"]]
    assert batch["age"].tolist() == [2**60 + 1, 3]


def test_columns_of_lists(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"label": [0], "features": [[1.0, 2.0]]}), path)
    assert rows(path) == [[1, 2]]
    pq.write_table(pa.table({"input_ids": [[4, 5]], "x": [[[1, 2], [3, 4]]]}), path)
    assert rows(path, "int64[n,s] input_ids, int64[n,s,2] x") == [[[1, 2], [3, 4]]]


def test_a_label_that_makes_up_the_count_is_warned_of(tmp_path):
    stream = opened(written(tmp_path / "a.csv", "a,label\n1,0\n2,1\n"), PAIR)
    assert "'label' may be a row's id or label" in stream.warnings[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b,c\n1,2,3\n", r"3 column\(s\) of numbers were found: a, b, c.*--column"),
        ("a,b\n1,2\n3,4\n5,x\n", r"a\.csv:4: has 'x' in column 'b'"),
        ('a,b\n1,"1,234"\n', r"a\.csv:2: has '1,234'"),
        ("id,a,b\n1,1,2\n2,3,4\nTotal,4,6\n", r"a\.csv:4: is a row of totals"),
        ("a;b\n1,5;2\n1.234;2\n", "other numbers have a decimal comma"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        rows(written(tmp_path / "a.csv", content))


def test_csvs_field_limit_is_left_as_it_was(tmp_path):
    limit = csv.field_size_limit()
    assert rows(written(tmp_path / "a.csv", f"a,b,note\n1,2,{'x' * (limit + 1)}\n")) == [[1, 2]]
    assert csv.field_size_limit() == limit
