"""The simple repository API: https://packaging.python.org/specifications/simple-repository-api/."""

import json

import pytest

from gpufix.indexes.pages import parse_html_page, parse_json_page

PAGE = "https://index.example/simple/a/"


def json_page(version="1.1", **file):
    files = [{"filename": "a-1.zip", "url": "../../f/a-1.zip#x", "hashes": {}, **file}]
    return json.dumps({"meta": {"api-version": version}, "files": files}).encode()


def test_a_newer_major_version_is_refused():
    html = '<meta name="pypi:repository-version" content="{}"><a href="a-1.zip">'
    assert parse_html_page(html.format("1.9"), PAGE)
    assert parse_json_page(json_page("1.9"), PAGE)[0].url == "https://index.example/f/a-1.zip"
    with pytest.raises(ValueError, match=r"version 2\.0 of the index API"):
        parse_html_page(html.format("2.0"), PAGE)
    with pytest.raises(ValueError, match=r"version 2\.0 of the index API"):
        parse_json_page(json_page("2.0"), PAGE)


@pytest.mark.parametrize(("said", "yanked"), [(True, True), ("why", True), ("", False)])
def test_only_a_true_value_yanks(said, yanked):
    assert parse_json_page(json_page(yanked=said), PAGE)[0].yanked == yanked


def test_the_first_base_counts_for_every_link():
    page = '<a href=" a-1.zip "><base href="/f/"><base href="/g/">'
    page += '<a href="a-2.zip#egg=a&amp;sha256=AB">'
    assert [(file.url, file.sha256) for file in parse_html_page(page, PAGE)] == [
        ("https://index.example/f/a-1.zip", ""),
        ("https://index.example/f/a-2.zip", "ab"),
    ]
