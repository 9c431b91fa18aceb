from dataclasses import replace
from pathlib import Path

import pytest

from ssl_trainers import UserError
from ssl_trainers.cli.parser import Parser
from ssl_trainers.core.config.method import Config
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.state.layering import layered
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.utils.yaml_text import literal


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
        ("a-b: 1\na_b: 2", "'a_b' is set twice"),
        ("a: &a {b: 1}\nc: {<<: *a, d: 1, d: 2}", "'d' is set twice"),
        ("a: !!int x", "not valid YAML"),
        ("a:\n\tb: 1", "line 2.*Indent with spaces"),
        ("a:\xa01\nb: 2", "non-breaking spaces"),
        ("out: [a]", "one path"),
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


def test_values_are_those_of_yaml_1_2(read, messages):
    found = read("batch_size: 032\noptions: {a: 1:30, b: 2024-03-01, c: no, d: '032', e: 0o10}")
    config = Config.parse(found)
    assert config.batch_size == 32
    assert config.options == {"a": "1:30", "b": "2024-03-01", "c": "no", "d": "032", "e": 8}
    assert "options/c is the text 'no'" in messages.text


def test_a_setting_reads_its_text_by_its_type(read):
    runtime = Runtime.parse(read("devices: 0\ndeterministic: yes", towers="0_10"))
    assert (runtime.devices, runtime.deterministic, runtime.towers) == ("0", True, 10)
    assert Config.parse({"options": "{a: 010}"}).options == {"a": 10}
    for values in (read("minutes: 1:30"), {"steps": "1:30"}, {"image_size": ["1:04"]}):
        with pytest.raises(UserError, match=r"takes a .*number"):
            Config.parse(values)


@pytest.mark.parametrize("name", ["2024-03-01", "007", "1.10", "1e3", "true", "2024_03"])
def test_a_path_stays_as_it_was_typed(read, name):
    assert read(f"out: {name}\nval-data: {name}") == {"out": name, "val_data": name}


def test_a_tilde_is_the_home_folder(read, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    found = read("data: ~/a\nskeleton: ~/b\ninit: ~", out=Path("~/c"))
    assert found == {
        "data": "/home/me/a", "skeleton": "/home/me/b", "init": None, "out": "/home/me/c"
    }  # fmt: skip
    (parser := Parser("test")).add_argument("--out")
    assert parser.given(["--out=~/c"]) == {"out": "/home/me/c"}


def levels(item, count=9, width=10):
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([item.format(n)] * width)}]" for n in range(count))
    return "\n".join(["a0: &a0 x", *lines])


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (levels("*a{}"), "100,000 characters"),
        (levels("'{{a{}}}'"), "100,000 characters"),
        (levels("*a{}", 100, 1), "32 levels"),
        (levels("'{{a{}}}'", 100, 1), "32 levels"),
        ("a: &a [*a]", "32 levels"),
        ("a: " + "[" * 5000, "32 levels"),
        ("a: 1\n" * 300_000, "1 MB"),
    ],
    ids=range(7),
)
def test_limits(read, text, limit):
    with pytest.raises(UserError, match=f"past the limit of {limit}"):
        read(text)


def test_aliases_and_merges_within_the_limits(read):
    assert read("a: &a {b: 1, c: 2}\nd: {<<: *a, c: 3}")["d"] == {"b": 1, "c": 3}


def test_a_stored_config_says_how_its_run_executed_and_flags_outrank_it(tmp_path):
    record = RunFolder(Path(__file__).parents[1] / "stored/release-4adf428/classifier").read()
    stored = {"precision": "bfloat16", "towers": 2, "backend": "jax", "threads": 3}
    (run := RunFolder(tmp_path)).write(replace(record, runtime=record.runtime | stored))
    assert stored.items() <= layered(run.config_file, {}).values.items()
    assert layered(run.config_file, {"towers": "4"}).values["towers"] == "4"
