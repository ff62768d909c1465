import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acquisition.recorded.text_tables import TextTable


def parse_text(tmp_path, text, selector=None):
    (tmp_path / "a.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return TextTable(tmp_path / "a.csv", may_have_columns=bool(selector)).read_columns(selector)


@pytest.mark.parametrize(
    "text",
    [
        "1234.5\n-2\n0.25\n",
        "\ufeffVolts\r\n1234.5\r\n\r\n-2\r\n2.5E-1\r\n,,\r\n",
        "1234.5, -2, 0.25",
        "Scan of 3 masks\nBench,2,left\n\nmask,volts\n0,1234.5\n1,-2\n2,0.25\n",
        "mask;volts\n1;1234,5\n2;-2\n3;0,25\n",
        'mask,volts\n1,"1234,5"\n2,"-2"\n3,"0,25"\n',
        'mask,volts\n1,"1,234.5"\n2,-2\n3,0.25\n',
        "0.0e+00 1234.5\n1.0e+00 -2\n2.0e+00 0.25\n",
        "volts,remarks\n１２３４．５,\n-2,lamp on\n0.25,\n",
        "mask;volts\n1;1.234,5\n2;-2\n3;0,25\n",
        "mask;volts\n1;1\u202f234,5\n2;-2\n3;0,25\n",
        "mask;volts\n1;1'234.5\n2;-2\n3;0.25\n",
        "volts\n1,234.5\n-2\n0.25\n",
        "mask,volts\n1,1234.5\n2,-2\n3,0.25\nTotal,1232.75\nMean:,410.9\n",
        "volts\n1234,5\n-2\n0,25\n",
        "# mask volts\n0   1234.5\n1  −2\n2   .25\n",
        "mask\tvolts\t\n0\t1234.5\t\n1\t-2\t\n2\t0.25\t\n",
    ],
)
def test_common_table_formats_give_the_same_values(text, tmp_path):
    assert parse_text(tmp_path, text).tolist() == [[1234.5], [-2], [0.25]]


@pytest.mark.parametrize(
    ("selector", "expected"),
    [("RED", [[1], [3]]), ("3", [[2], [4]]), ("2-", [[1, 2], [3, 4]]), ("green, 2", [[2, 1], [4, 3]])],
)
def test_columns_are_selected_by_name_index_or_range(selector, expected, tmp_path):
    assert parse_text(tmp_path, "time,red,green\n12:00:01,1,2\n12:00:02,3,4\n", selector).tolist() == expected


def test_units_row_does_not_hide_the_column_names(tmp_path):
    assert parse_text(tmp_path, "time,signal\ns,mV\n0.1,5\n0.2,6\n", "signal").tolist() == [[5], [6]]


def test_unknown_polarity_label_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text("sign,volts\npos,5\nneg,6\ndark,0\n")
    with pytest.raises(ValueError, match="line 4: 'dark' is not a polarity"):
        TextTable(tmp_path / "a.csv", may_have_columns=True).read_polarity(None)


def test_empty_cell_is_nan_at_its_row_index(tmp_path):
    assert np.array_equal(
        parse_text(tmp_path, "n,v\n0,\n1,5.5\n2,\n3,6\n4,7\n"), [[np.nan], [5.5], [np.nan], [6], [7]], equal_nan=True
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,volts\n0.1,5\n0.2,6\n", r"several columns: 1 \(time\), 2 \(volts\)"),
        ("12,5\n13,25\n", "line 1.*decimal comma"),
        ("n;v\n0;1,234\n1;987\n", "line 2.*decimals or thousands"),
        ("5\n6\noops\n7\n", "line 3: 'oops'"),
        ("n,v\n0,#N/A\n1,5.5\n2,6.5\n", "line 2: '#N/A'"),
        ("n,v\n0,\n1,\n2,\n", "no readings"),
        ("n,v\n0,987.5\n1,1,234.5\n2,5\n", "line 3.*'1,234.5' is split at a thousands separator"),
        ("n,v\n0,5\n1,12,5\n2,7\n", "line 3.*decimal comma"),
        ("n;v\n0;1,5\n1;2.5\n", "line 3.*another decimal separator"),
        ("5\n" * 9 + "45\n", "line 10 is the total"),
        ("volts\n#DIV/0!\n5\n6\n", "line 2: '#DIV/0!'"),
        ("", "no numeric cells"),
        (b"PK\3\4\0\0", "not text"),
    ],
)
def test_ambiguous_or_invalid_table_raises_value_error(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        parse_text(tmp_path, text)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text('012,;.-e"\t\n a', max_size=30), st.sampled_from([None, "a", "2", "1-"]))
def test_any_text_parses_or_raises_an_error_that_names_the_file(tmp_path_factory, text, selector):
    try:
        assert parse_text(tmp_path_factory.getbasetemp(), text, selector).ndim == 2
    except ValueError as error:
        assert "a.csv" in str(error)
