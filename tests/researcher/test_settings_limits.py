"""Hand-written files and documents are bounded, and refused in the product's own words."""

import json
import tomllib
import tracemalloc

import pytest

from veilfit import Site, StudyError, files
from veilfit.protocol.formats import Count, Document, Key
from veilfit.researcher.study_file import StudyFile

MODEL = '[models.main]\nformula = "y ~ x"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k." * 15_000 + "k = 1", "more than 8 deep"),
        ("[" + '"k" . ' * 15_000 + "k]", "more than 8 deep"),
        ('a = """ \\""" # """"\n' + "'#'." * 15_000 + "k = 1", "more than 8 deep"),
        ("a = " + "{k.k.k = " * 200 + "1" + "}" * 200, "more than 8 deep"),
        ("a = " + "[" * 5000, "more than 8 deep"),
        ("".join(f"[k{i}.a.b.c.d.e]\n" for i in range(20_000)), "more than 50,000 keys"),
        ('a = "' + '\\"' * 200_000, "not TOML"),
    ],
    ids=range(7),
)
def test_a_small_file_cannot_take_much_memory(tmp_path, text, message):
    (tmp_path / "site.toml").write_text(text)
    tracemalloc.start()
    try:
        with pytest.raises(StudyError, match=message):
            Site.load(tmp_path / "site.toml")
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_dots_and_brackets_in_text_and_comments_do_not_count(tmp_path):
    busy = "a.[{" * 20 + ".b" * 20
    text = f"# {busy}\na = '{busy}'\n\"{busy}\" = '''\n{busy}'''\nb = \"\"\"\n{busy}\"\"\"\n" + "k." * 7 + "k = 1"
    (tmp_path / "site.toml").write_text(text)
    assert files.read_toml(tmp_path / "site.toml") == tomllib.loads(text)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"columns.x.levels = {list(range(300))}", "columns.x.levels: has 300 entries, and the most is 200"),
        ("columns.x.levels = [1]", "columns.x.levels: has too few entries: the least is 2"),
        ("columns.x.levels = [1, [2]]", "columns.x.levels.1: should be text in quotes"),
        (f"columns.x.unit = '{'u' * 201}'", "columns.x.unit: is too long: the most is 200 characters"),
        ("columns.x.range = [1]", "columns.x.range: has too few entries"),
        ("columns.x.range = [1, 2, 3]", "columns.x.range: has 3 entries, and the most is 2"),
        ("columns.x.range = [1, inf]", "columns.x.range.1: should be a finite number"),
        ("columns.x.range = 5", "columns.x.range: should be a list in square brackets"),
        ("columns.x.decimals = 16", "columns.x.decimals: should be 15 or less"),
        ("columns.x.decimals = 1.5", "columns.x.decimals: should be a whole number"),
        ("columns.x.merge = 1", "columns.x.merge: should be a table of keys and values"),
        ("screen = 'yes'", "screen: should be true or false"),
    ],
    ids=range(12),
)
def test_a_limit_is_refused_in_plain_words(tmp_path, text, line):
    (tmp_path / "study.toml").write_text(f'title = "T"\n{text}\n{MODEL}')
    with pytest.raises(StudyError) as caught:
        StudyFile.load(tmp_path / "study.toml")
    assert str(caught.value).splitlines()[1:] == [f"  {line}"]


def test_a_long_key_and_many_mistakes_are_cut_short():
    with pytest.raises(StudyError) as caught:
        files.validated(Site, {"columns": {"k" * 999: "a"}} | {f"key{i}": 1 for i in range(30)}, "site.toml")
    lines = str(caught.value).splitlines()
    assert (lines[1], lines[-1]) == (
        f"  columns.{'k' * 60}: its name is too long: the most is 200 characters",
        "  and 11 more",
    )


def test_a_choice_of_types_gets_one_plain_line():
    with pytest.raises(StudyError) as caught:
        files.validated(Site, {"levels": {"sex": {"f": [["K"]]}}}, "site.toml")
    assert str(caught.value).splitlines()[1:] == ["  levels.sex.f.0: should be text in quotes"]


class Note(Document):
    kind, max_bytes = "note", 1000
    count: Count = 0
    key: Key = bytes(32)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"count": -1}, "count: should be 0 or more"),
        ({"key": "AAAA"}, "key: .*the least is 32"),
        ({"more": 1}, "more: unknown key"),
    ],
)
def test_a_document_is_refused_in_the_same_words(fields, cause):
    with pytest.raises(StudyError, match=cause) as caught:
        Note.from_json(json.dumps({"format": "veilfit-note", "version": 1} | fields))
    assert "should have" not in str(caught.value)
