import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stillroom.core.errors import StillroomError
from stillroom.core.tables.options import MAX_CELL_CHARACTERS

CLEAN = 'text,label\n"Café, closed",a\nIt works,b\n'
COLUMNS = {"text": ["Café, closed", "It works"], "label": ["a", "b"]}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        "\n\n" + CLEAN,
        "Customer feedback\n" + CLEAN,
        "Tickets,\n,\n" + CLEAN,
        "Exported on May 3, 2024\n\n" + CLEAN,
        "# exported by a tool\n# version 2\n" + CLEAN,
        "text;label\nCafé, closed;a\nIt works;b\n",
        "sep=;\ntext;label\nCafé, closed;a\nIt works;b\n",
        "text\tlabel\nCafé, closed\ta\nIt works\tb\n",
        "text|label\nCafé, closed|a\nIt works|b\n",
        'text, label\n"Café, closed", a\nIt works, b\n',
        'text,label\n"Café, closed",a,\nIt works,b,\n',
        ',text,label\n,"Café, closed",a\n,It works,b\n',
        'text,label\n"Café, closed",a\ntext,label\nIt works,b\n',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content):
    assert read(content, "TABLE.CSV") == COLUMNS


@pytest.mark.parametrize(
    "text", ["NA", "007", "None", "# no comment", "'quoted", '5" tall', "a\x85b\u2028c", "a\0b", " padded ", "£"]
)
def test_cells_stay_as_typed(read, text):
    assert read(f"text,label\n{text},a\n")["text"] == [text]


@pytest.mark.parametrize("header", ["text", "Customer feedback", "utterances_v2"])
def test_a_one_column_file_keeps_its_commas(read, header):
    texts = ["Hello, world", "a; b, c", "Good, thanks", "Send a text, message"]
    assert read("\n".join([header, *texts])) == {header: texts}


def test_a_blank_line_in_one_column_is_an_empty_text(read):
    assert read("text\na\n\nb\n") == read("a\n\nb\n", "lines.txt") == {"text": ["a", None, "b"]}


def test_a_row_whose_text_alone_is_empty_is_kept(read):
    assert read("id,text\n1,\n2,b\n")["text"] == [None, "b"]


def test_a_lines_file_has_no_header_quotes_or_delimiter(read):
    texts = ["Thanks, review", '"So" good', "a\tb\u2028c"]
    assert read("\r\n".join(texts), "lines.txt") == {"text": texts}


def test_a_table_saved_as_txt_is_a_table(read):
    assert read("text\tlabel\r\nCafé, closed\ta\r\nIt works\tb".encode("utf-16"), "table.txt") == COLUMNS


def test_a_first_quoted_cell_may_come_late(read):
    assert read("text,label\n" + "a,b\n" * 30_001 + '"c, ""d""\ne",f\n')["text"][-1] == 'c, "d"\ne'


@pytest.mark.parametrize("text", ['"Great" film', '"Never closed'])
def test_a_bare_leading_quote_is_refused_with_the_flag_that_reads_it(read, text):
    content = f"text\tlabel\nfine\ta\n{text}\tb\nlast\ta\n"
    with pytest.raises(StillroomError, match=r"line 3.*--quote none"):
        read(content)
    assert read(content, quote="none")["text"] == ["fine", text, "last"]


def test_stray_quotes_that_pair_up_are_pointed_out(read, capsys):
    read('text\tlabel\n"Opens\ta\nplain\tb\nhe is 6"\ta\n')
    assert "joins lines 2 to 4" in capsys.readouterr().err


@pytest.mark.parametrize("row", ["Hello, world,a", "Hello, world,"])
def test_a_row_with_extra_cells_is_refused_by_its_line(read, row):
    with pytest.raises(StillroomError, match="3 cells on line 4"):
        read(f'text,label\n"two\nlines",a\n{row}\n')


def test_a_short_row_is_padded_with_a_warning(read, capsys):
    assert read("text,label\nfirst,a\nsecond\n")["label"] == ["a", None]
    assert "line 3" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        "great film,pos\nawful,neg\nfine,pos\n",
        "1,great,a\n2,awful,b\n",
        "Where has my parcel got to?,question\nThanks,praise\nWhy?,question\n",
        "great film\nawful\n",
    ],
)
def test_a_missing_header_is_refused_until_it_is_declared(read, content):
    with pytest.raises(StillroomError, match="--no-header"):
        read(content)
    assert len(read(content, no_header=True)["1"]) == content.count("\n")


def test_naming_a_column_confirms_an_unusual_header(read):
    question = "What did you think of our service?"
    assert read(f"{question}\nGood\n", text_column=question) == {question: ["Good"]}


def test_a_title_above_unknown_names_is_not_guessed_at(read):
    content = "Umfrage\nBeitrag;Klasse\nSehr gut;a\nSchlecht;b\n"
    with pytest.raises(StillroomError, match="title"):
        read(content)
    assert read(content, text_column="beitrag")["Klasse"] == ["a", "b"]


def test_headerless_lines_with_commas_need_the_delimiter_turned_off(read):
    with pytest.raises(StillroomError, match="--delimiter"):
        read("Hello, world\nBye\n", no_header=True)
    assert read("Hello, world\nBye\n", no_header=True, delimiter="none") == {"1": ["Hello, world", "Bye"]}


def test_blank_and_repeated_names_are_made_distinct(read):
    assert list(read(",text,text,text_2\n0,a,b,c\n")) == ["column_1", "text", "text_3", "text_2"]


def test_an_encoding_other_than_utf8_is_named(read, capsys):
    read(CLEAN.encode("cp1252"))
    assert "cp1252" in capsys.readouterr().err
    assert read("text\n日本語\n".encode("shift_jis"), encoding="shift_jis") == {"text": ["日本語"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_sample_may_end_inside_a_character(read, encoding):
    text = "😀" * 150_000
    assert read(f"text\n{text}\n{text}\n".encode(encoding)) == {"text": [text, text]}


@pytest.mark.parametrize(
    "content",
    [b"text\n" + (b"a" * 999 + b"\n") * 1100 + b"caf\xe9\n", CLEAN.encode("utf-16-le")],
    ids=["late", "no mark"],
)
def test_bytes_that_cannot_be_decoded_name_the_flag(read, content):
    with pytest.raises(StillroomError, match="--encoding"):
        read(content)


@pytest.mark.parametrize(("name", "form"), [("a.csv", "text\n%s"), ("a.txt", "%s"), ("a.jsonl", '{"text": "%s"}')])
def test_the_cell_size_limit_is_exact(read, name, form):
    assert read(form % ("a" * MAX_CELL_CHARACTERS), name)
    with pytest.raises(StillroomError, match="1,000,000 characters"):
        read(form % ("a" * (MAX_CELL_CHARACTERS + 1)), name)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("ab é😀,;|\t\"'#\r\n\x85", min_size=1), min_size=1), st.sampled_from(",;|\t"))
def test_whatever_the_csv_module_writes_is_read_back(read, texts, delimiter):
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    assert read(file.getvalue())["text"] == texts


def test_a_txt_whose_first_line_may_be_a_text_says_how_it_was_read(read, capsys):
    assert read("Review,please\nsoup,rice", "lines.txt") == {"Review": ["soup"], "please": ["rice"]}
    assert "For one text a line, pass --no-header" in capsys.readouterr().err
