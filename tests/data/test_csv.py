import numpy as np
import pytest

from pyro_ops import InputError, ReliabilityWarning, read_data

VALUES = [[0.5, -1.25, 3, 0.001], [2.5, 0.75, -4, 12.5], [-0.125, 6, 1.5, 2]]
BODY = "0.5,-1.25,3,1e-3\n2.5,0.75,-4,12.5\n-0.125,6,1.5,2\n"
HEADER = "u0,u1,u2,u3\n"


@pytest.fixture
def read(tmp_path):
    def written(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_data(path, **{"need_outputs": False} | options)

    return written


def each_line(text, pattern):
    return "".join(pattern.format(line=line, n=n) + "\n" for n, line in enumerate(text.splitlines()))


SAVED_AS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: (
        each_line(text.replace(",", '";"'), '"{line}"').replace(".", ",").replace(";", ",")
    ),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: each_line(text.replace(",", "   "), "  {line} "),
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,,\n\n"),
    "trailing commas": lambda text: each_line(text, "{line},,"),
    "empty first column": lambda text: each_line(text, ",{line}"),
    "title": lambda text: "Loads; second run, 2024\n" + text,
    "title with a number": lambda text: "Run,7\n" + text,
    "padded title": lambda text: "Loads,,,\n\n" + text,
    "comments": lambda text: "# 1,2,3,4\n" + text + "# end\n",
    "rule under the title": lambda text: "Loads\n=====\n" + text,
    "typeset minus": lambda text: text.replace(",-", ",−"),
}


@pytest.mark.parametrize("header", ["", HEADER], ids=["bare", "header"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_the_same_table_however_it_was_saved(read, form, header):
    assert read(SAVED_AS[form](header + BODY)).inputs.tolist() == VALUES


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2,3\n" + BODY,
        ",0,1,2,3\n" + each_line(BODY, "{n},{line}"),
        "," + HEADER + each_line(BODY, "{n},{line}"),
        "id," + HEADER + each_line(BODY, "beam {n},{line}"),
        "# " + HEADER + BODY,
        HEADER + "m,m,m,m\n" + BODY,
        "u10,u2,u1,u0\n" + "".join(",".join(map(str, row[::-1])) + "\n" for row in VALUES),
    ],
)
def test_headers_and_index_columns_are_not_data(read, text):
    assert read(text).inputs.tolist() == VALUES


def test_a_header_of_positions_is_the_users_decision(read):
    text = "0,0.25,0.5,0.75\n" + BODY
    with pytest.raises(InputError, match="--header or --no-header"):
        read(text)
    assert read(text, header=True).inputs.tolist() == VALUES
    assert read(text, header=False).inputs.tolist() == [[0, 0.25, 0.5, 0.75], *VALUES]


def test_columns_by_stem_name_and_range(read):
    text = "u_0,u_1,gain,s\n" + BODY
    data = read(text, inputs=["u", "gain"], outputs="3:")
    assert [field.tolist() for field in data.fields] == [
        [row[:2] for row in VALUES],
        [row[2:3] for row in VALUES],
    ]
    assert data.outputs.tolist() == [row[3] for row in VALUES]
    with pytest.raises(InputError, match="within 0:4"):
        read(text, inputs="0:5")
    with pytest.raises(InputError, match=r"(?s)--inputs.*u +\(3, 2\).*gain"):
        read(text, need_outputs=True)


def test_a_row_for_each_point(read):
    text = "gain,x,t,s\n1.5,0.1,0.2,7.0\n2.5,0.1,0.2,8.0\n1.5,0.3,0.4,9.0\n2.5,0.3,0.4,\n"
    data = read(text, inputs="gain", coords=["x", "t"], outputs="s")
    assert data.coords.tolist() == [[0.1, 0.2], [0.3, 0.4]]
    np.testing.assert_array_equal(data.values[..., 0], [[7, 9], [8, np.nan]])


def test_only_whole_numbers_written_without_a_point_are_labels(read):
    assert read("a,kind\n0.5,1\n0.7,0\n", inputs="a", outputs="kind").labels.tolist() == [1, 0]
    assert read("a,kind\n0.5,1.0\n0.7,0\n", inputs="a", outputs="kind").labels is None


def test_one_column_and_one_row(read):
    assert read("Title\nx\n0.5\n\n1.5\n").inputs.tolist() == [[0.5], [1.5]]
    assert read("0\n0.0\n0.5\n").inputs.tolist() == read("0\n0.5\n").inputs.tolist() == [[0], [0.5]]
    assert read("x;\n0,5;\n1,5;\n").inputs.tolist() == [[0.5], [1.5]]
    assert read("0,0.25,0.5,0.75\n").inputs.tolist() == [[0, 0.25, 0.5, 0.75]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BODY.replace("0.5", "O.5", 1), "line 1 has 'O.5' in column 1"),
        (HEADER + BODY.replace("2.5", "#DIV/0!", 1), "line 3 has '#DIV/0!'"),
        (BODY.replace("-4", "1_000"), "line 2 has '1_000'"),
        (BODY + "Total,1,2,3\n", "line 4 has 'Total'"),
        (BODY + HEADER + BODY, "line 4 has 'u0'"),
        (BODY + "1.5,2\n", "line 4 has 2 cells"),
        (BODY + "1.5,2,3,4,5\n", "line 4 has 5 cells"),
        (BODY.replace("-4", ""), r"\[1, 2\] is NaN"),
        ("x\nabout 0.5\n1.5\n", "about 0.5"),
        ("0,5\n1,25\n", "decimal commas"),
        ("x\n0,5\n1,25\n", "decimal commas"),
        ("0\n0,5\n1\n", "decimal commas"),
        ("0,5,1,05\n2,25,3,5\n", "decimal commas"),
        ("1.234;5\n12.500;7\n", "thousands separator"),
        ('"1,234",5.5\n2,7.5\n', "decimal mark is unclear"),
        (each_line(BODY * 2, "{n},{line}"), "counts the rows"),
        (HEADER, "no row of plain numbers"),
        (BODY.encode("utf-16"), "--encoding.*utf-16"),
        (BODY.encode("utf-16-le"), "--encoding.*utf-16"),
        (HEADER + BODY.replace("-4", "*****"), 'line 3 .* in u2.*--missing "\\*{5}"'),
        ("id,a,b\n1,0.5,2\n2,0.7,3\nTotal,1.2,5\n", "Total, summarises"),
    ],
)
def test_what_could_be_misread_is_refused(read, text, message):
    with pytest.raises(InputError, match=rf"table\.csv: .*{message}"):
        read(text)


@pytest.mark.parametrize("name", ["run", "Case", "index"])
def test_run_numbers_after_the_first_column_are_not_silently_an_input(read, name):
    rows = "".join(f"{run / 7 + 2},{run**2 / 3},{run}\n" for run in (3, 1, 2, 5, 6, 4))
    with pytest.warns(ReliabilityWarning, match=f"{name} is not the first column"):
        assert read(f"power,width,{name}\n{rows}").inputs.shape == (6, 3)
    assert read(f"power,width,run_id\n{rows}").inputs.shape == (6, 2)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_read_only_when_named(read, encoding):
    text = "grade,span\nStahl-Ä,1.5\nStahl-Ö,2.5\n".encode(encoding)
    with pytest.raises(InputError, match=f"line {1 + (encoding == 'cp1252')} is not UTF-8.*--encoding"):
        read(text)
    assert read(text, encoding=encoding).input_columns[0][0].categories == ("Stahl-Ä", "Stahl-Ö")
    with pytest.raises(InputError, match="--encoding ansi7 is unknown"):
        read(text, encoding="ansi7")


@pytest.mark.parametrize(
    ("text", "decimal", "values"),
    [
        ("1.234;5\n12.500;7\n", "point", [[1.234, 5], [12.5, 7]]),
        ("1.234;5\n12.500;7\n", "comma", [[1234, 5], [12500, 7]]),
        ('a,b\n"1,234.5",5.5\n2,7.5\n', "point", [[1234.5, 5.5], [2, 7.5]]),
        ("a;b\n1.234,5;5,5\n2;7,5\n", "comma", [[1234.5, 5.5], [2, 7.5]]),
        ("0,5\n1,25\n", "comma", [[0.5], [1.25]]),
        ("0,5\n1,25\n", "point", [[0, 5], [1, 25]]),
    ],
)
def test_an_option_settles_a_doubtful_decimal_mark_and_no_other(read, text, decimal, values):
    with pytest.raises(InputError, match="--decimal"):
        read(text)
    assert read(text, decimal=decimal).inputs.tolist() == values
    assert read(BODY, decimal=decimal).inputs.tolist() == VALUES


def test_the_other_mark_must_separate_thousands(read):
    with pytest.raises(InputError, match=r"line 3 has '2\.5'"):
        read("a;b\n1,5;5\n2.5;7\n", decimal="comma")


def test_fortran_exponents(read):
    values = read("a b\n2.5-114 1.0D+03\n-0.125+101 .5E-01\n").inputs.tolist()
    assert values == [[2.5e-114, 1000], [-0.125e101, 0.05]]


@pytest.mark.parametrize("top", [HEADER, "Loads\n" + HEADER + "m,m,m,m\n", "0,1,2,3\n"])
def test_a_log_that_repeats_its_header(read, top):
    assert read(top + BODY + "# Tuesday\n" + top + BODY).inputs.tolist() == VALUES * 2


def test_words_and_numbers_that_mark_a_failure(read):
    text = "a,T,p\n0.5,FAILED,FAILED\n-1,300.5,-1\n0.7,310.5,2.5\n"
    data = read(text, inputs="a", outputs="1:", missing=["FAILED", -1])
    np.testing.assert_array_equal(data.outputs, [[np.nan, np.nan], [300.5, np.nan], [310.5, 2.5]])
    assert data.inputs.flatten().tolist() == [0.5, -1, 0.7]
