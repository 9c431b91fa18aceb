import pytest

from ssl_trainers import UserError
from ssl_trainers.core.layering import layered, literal


@pytest.fixture
def read(tmp_path):
    def read(*texts, **given):
        files = [tmp_path / f"{number}.yaml" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text)
        return layered(files, given).values

    return read


def test_a_later_file_replaces_whole_keys_and_overrides_reach_inside(read):
    found = read("a: {b: 1, c: 2}\nd: 3", "a: {b: 4, e: {f: 5}}", **{"a/e/g": 6})
    assert found == {"a": {"b": 4, "e": {"f": 5, "g": 6}}, "d": 3}


def test_references_are_resolved_last_with_or_without_quotes(read):
    found = read("a: {b: 1}\nc: '{a/b}'\nd: {a/b}\ne: ['{c}', 'x{c}']", **{"a/b": 2})
    assert found == {"a": {"b": 2}, "c": 2, "d": 2, "e": [2, "x{c}"]}


def test_a_later_length_replaces_an_earlier_one_of_another_kind(read):
    assert read("epochs: 3", "minutes: 1") == {"minutes": 1}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(tmp_path, encoding):
    (path := tmp_path / "a.yaml").write_bytes(
        "data: é\\b\r\n\r\noptions: {x: 1e-3}\r\n".encode(encoding)
    )
    assert layered(path, {}).values == {"data": "é/b", "options": {"x": 0.001}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: '{b}'\nb: '{a}'", "circle"),
        ("a: '{b/c}'\nb: {d: 1}", "'c', which is not set"),
        ("a: 1\na: 2", "'a' is set twice"),
        ('data: "C:\\photos"', "single quotes"),
        ("a: !!python/object/apply:print [1]", "not valid YAML"),
    ],
)
def test_what_is_wrong_is_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_literals():
    texts = ["3", "1e-3", "true", "[1, a]", "null", "a: b", "[", "2026-01-01"]
    assert list(map(literal, texts)) == [3, 0.001, True, [1, "a"], None, "a: b", "[", "2026-01-01"]
