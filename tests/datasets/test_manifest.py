import pytest

from ssl_trainers import UserError
from ssl_trainers.datasets.manifest import list_manifest

NAMES, CLASSES = ["a/1.png", "b/2, é.JPG"], ["cat", "007"]


@pytest.fixture
def read(tmp_path):
    for name in NAMES:
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        listing = list_manifest(tmp_path / "list.csv", None)
        return listing.names, listing.classes

    return read


@pytest.mark.parametrize(
    "text",
    [
        'path,label\na/1.png,cat\n"b/2, é.JPG",007\n',
        'cat,a/1.png\n007,"b/2, é.JPG"',
        "\ufeffFile;Class\r\n\r\na\\1.png;cat\r\n;\r\nb\\2, é.JPG;007\r\n",
        "My pets\n\nid\tpath\t LABEL \n1\ta/1.png\t cat\n2\tb/2, é.JPG\t007 \n",
        'My pets,,\npath,label,\na/1.png,cat,\n"b/2, é.JPG",007,\n',
        "sep=;\ncat;a/1.png\r007;b/2, é.JPG\r",
    ],
)
def test_forms_of_the_same_manifest(read, text):
    assert read(text) == (NAMES, CLASSES)


@pytest.mark.parametrize("text", ["a/1.png\nb/2, é.JPG", 'path,label\na/1.png,\n"b/2, é.JPG"'])
def test_paths_alone(read, text):
    assert read(text) == (NAMES, ["", ""])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no image"),
        ("a/1.png,cat,3", "ambiguous"),
        ("a/1.png,a/1.png", "columns 1 and 2"),
        ("a/1.png,cat\n,dog", "line 2"),
        ("a/1.png,cat\nc/3.png,dog", r"1 of the 2 files.*c/3\.png.*--image-root"),
        ("path,label,split\na/1.png,cat,train\na/1.png,cat,test", "one manifest per split"),
    ],
)
def test_what_is_wrong_is_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_whole_numbers_with_a_point_are_the_same_class(read):
    assert read("7.0,a/1.png\n7,a/1.png\n7.5,a/1.png")[1] == ["7", "7", "7.5"]


def test_another_encoding_is_named(read):
    with pytest.raises(UserError, match="UTF-8"):
        read("a/1.png,é", "cp1252")
