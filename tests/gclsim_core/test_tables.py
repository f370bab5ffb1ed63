import csv

from gclsim_core.tables import Table


def test_figures_align_right_and_words_left():
    table = Table(("name", "time"), [("a", "1.5 us"), ("bcdef", 20_000)], "Title", "Note")
    assert str(table) == "Title\n  name     time\n  a      1.5 us\n  bcdef  20,000\nNote"


def test_html_escapes_everything():
    page = Table(("<a>",), [("<b>",)], "<i>", "<u>")._repr_html_()
    assert all(f"&lt;{tag}&gt;" in page and f"<{tag}>" not in page for tag in "abiu")


def test_csv_keeps_numbers_whole_and_formulas_as_text():
    text = Table(("=name", "value"), [("=1+1", -0.1234567890123), ('a,"b"', None)]).csv()
    assert list(csv.reader(text.splitlines())) == [
        ["'=name", "value"],
        ["'=1+1", "-0.1234567890123"],
        ['a,"b"', ""],
    ]


def test_floats_get_commas_where_whole_numbers_do():
    assert str(Table((), [[999.04, 1115.3, 1115]])).split() == ["999", "1,115", "1,115"]
