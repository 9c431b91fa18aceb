import math

from ssl_trainers.utils.yaml_text import dump, load, load_record

TEXTS = [
    *("008", "007", "1e3", "12e45", "0o17", "1:30", "2024-03-01", "no", "null", "True", "1.5"),
    *("", " a", "~", "=", "<<", "a: b", "a #b", "é", "\udce9", "a\x85b", "a\nb\n", "a b " * 50),
]


def test_what_is_written_is_read_back(tmp_path):
    content = {"z": TEXTS, "a": [1e-8, 1e20, -0.5, math.inf, 0, -3, True, None, [], {}]}
    (path := tmp_path / "a.yaml").write_text(dump(content), "utf-8")
    assert repr(load(path.read_bytes(), path)) == repr(load_record(path)) == repr(content)


def test_readers_of_yaml_1_1_find_the_same_types():
    assert dump([1e-8, "no", "1:30", "cat"]) == "- 1.0e-08\n- 'no'\n- '1:30'\n- cat\n"


def test_text_that_yaml_1_1_left_without_quotes_stays_text_in_a_record(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("[008, 1e3, 12e45, 0o17, 1.5e3, -.5, y, 1.0e-08, 10, null]")
    found = load_record(path)
    assert found == ["008", "1e3", "12e45", "0o17", "1.5e3", "-.5", "y", 1e-8, 10, None]
