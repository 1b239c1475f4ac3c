import csv
import io
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from quantcli.errors import InputError
from tests.data.builders import opened, quick, texts_in, written

A, B, C = TEXTS = ["the cat sat down", "a dog ran off home", "birds sing all day"]


@pytest.mark.parametrize(
    "content",
    [
        f"id,text\n1,{A}\n2,{B}\n3,{C}\n",
        f"\ufeffText;Score\r\n{A};1,5\r\n{B};2,5\r\n{C};3,5\r\n",
        f"sep=;\nid;phrase\n1;{A}\n2;{B}\n3;{C}",
        f"Survey of pets,\n,\nid,text\n1,{A}\n,\n\n2,{B}\n3,{C}\n",
        f"Survey of pets,\n,\n{A},1\n{B},0\n{C},1\n",
        f",text\n0,{A}\n1,{B}\n,text\n0,{C}\n",
        f"{A}\tpositive\n{B}\tnegative\n{C}\tpositive\n",
        f"{A}\tN/A\n{B}\t1\n{C}\t0\n",
        f'id, text \n1, "{A}" \n2, {B}\n3, "{C}"\n',
        f"sentence\n{A}\n{B}\n{C}\n",
        f"{A}\n{B}\n{C}\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert texts_in(written(tmp_path / "a.csv", content)) == TEXTS


@quick
@given(
    texts=st.lists(st.text('ab ,;|\t"\né').map(lambda s: f"one {s}x two"), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.booleans(),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path, texts, delimiter, quoting, title):
    assume(not any(re.search('" +\n', text) for text in texts))  # those spaces are trimmed
    rows = [["My data"], []] * title + [["id", "text"], *enumerate(texts)]
    csv.writer(buffer := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
    assert texts_in(written(tmp_path / "a.csv", buffer.getvalue())) == texts


def warnings_of(path, **options):
    return " ".join(opened(path, "string[n] s", **options).warnings)


COMMAS = [f"Well, {A}", f"Sadly, {B}", f"In spring, {C}"]
CLASSES = [f"good, {A}", f"bad, {B}", f"good, {C}", f"bad, {A}"]


@pytest.mark.parametrize(
    ("lines", "options", "texts", "flag"),
    [
        (COMMAS, {}, COMMAS, "--delimiter comma"),
        (COMMAS, {"delimiter": "none"}, COMMAS, None),
        (COMMAS, {"column": ["2"]}, TEXTS, None),
        ([*COMMAS, A], {}, [*COMMAS, A], None),
        (
            [*COMMAS, "It cost 1,200 a day, or so"],
            {},
            [*COMMAS, "It cost 1,200 a day, or so"],
            None,
        ),
        (["Yes, please", *COMMAS, A], {}, ["Yes, please", *COMMAS, A], None),
        (["text", *COMMAS], {}, COMMAS, None),
        (["remark", *COMMAS, A], {}, [*COMMAS, A], "--header no"),
        ([f"well,{A}", f"so,{B}", C], {}, [f"well,{A}", f"so,{B}", C], "--delimiter comma"),
        ([f'"x{i}"," {text}"' for i, text in enumerate(TEXTS)], {}, TEXTS, None),
        (CLASSES, {}, [*TEXTS, A], "--delimiter none"),
        (CLASSES, {"delimiter": "comma"}, [*TEXTS, A], None),
        ([f"{text}, 1" for text in TEXTS], {}, TEXTS, None),
        ([f'7 "{text}"' for text in TEXTS], {"delimiter": "space"}, TEXTS, None),
        (["Thanks", *TEXTS], {}, TEXTS, "--header no"),
        (["Thanks", *TEXTS], {"header": "no"}, ["Thanks", *TEXTS], None),
        ([A, "Thanks", B, C], {}, [A, "Thanks", B, C], None),
        (["What they said", *TEXTS], {"header": "yes"}, TEXTS, None),
        (["Loved it,N/A", f"{A},1", f"{B},0"], {}, [A, B], "--header no"),
        (["remark,stars", f"{A},1", f"{B},0"], {}, [A, B], None),
        ([f"question,{A}", f"other,{B}", f"question,{C}"], {}, TEXTS, None),
        ([A, f"{B},1", f"{C},0"], {}, [B, C], "--header no"),
    ],
)
def test_a_doubtful_layout_names_the_flag_that_settles_it(tmp_path, lines, options, texts, flag):
    path = written(tmp_path / "a.csv", "\n".join(lines))
    assert texts_in(path, **options) == texts
    assert flag in warnings_of(path, **options) if flag else not warnings_of(path, **options)


def test_quotes_in_a_tsv_may_be_only_text(tmp_path):
    path = written(tmp_path / "a.tsv", f'"no" he said\t1\n"{B}\t0\n')
    assert texts_in(path) == ['"no" he said', f'"{B}']


@pytest.mark.parametrize("column", [["hypothesis", "First Premise"], ["2", "1"]])
def test_pairs_by_name_or_number(tmp_path, column):
    path = written(tmp_path / "a.csv", f"first_premise,hypothesis\n{A},{B}\n{B},{C}\n")
    assert texts_in(path, column=column) == [(B, A), (C, B)]


@pytest.mark.parametrize(
    ("content", "column", "cause"),
    [
        (f"q,a\n{A},{B}\n", [], r"more than one column: 1 \('q'\), 2 \('a'\).*--column"),
        (f"id,text\n1,{A}\n", ["txt"], "has no column 'txt'"),
        (f"text,text\n{A},{B}\n", ["text"], "more than one column 'text'"),
        (f"{A},{B}\n{B},{C}\n", [], "--delimiter none"),
        ("a,b\n1,2\n", [], "no column of text"),
        (f"id,text\n1,{A}\n2,{B}, {C}\n", [], "a.csv:3: has 3 fields, not 2"),
        (f'id,text\n1,{A}\n2,"{B}\n', [], "a.csv:3: has a quote that is not closed"),
    ],
)
def test_ambiguities_are_named(tmp_path, content, column, cause):
    with pytest.raises(InputError, match=cause):
        texts_in(written(tmp_path / "a.csv", content), column=column)
