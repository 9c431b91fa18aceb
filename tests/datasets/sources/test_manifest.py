import pytest

from ssl_trainers import UserError
from ssl_trainers.datasets.sources.file_names import is_image_name
from ssl_trainers.datasets.sources.manifest import list_manifest, manifest_rows
from ssl_trainers.datasets.sources.table import read_table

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
        "Pets of 01/02/2024\nv1.2\nfoto;art\na/1.png;cat\nb/2, é.JPG;007",
        'path,label\na/1.png,cat\npath,label\n"b/2, é.JPG",007',
        ',path,kind\n5,a/1.png,cat\n2,"b/2, é.JPG",007',
        '0,1\na/1.png,cat\n"b/2, é.JPG",007',
        'path,label,note\na/1.png,cat,"blurred,\nand dark"\n"b/2, é.JPG",007,5" wide',
        "sep=;\ncat;a/1.png\r007;b/2, é.JPG\r",
    ],
)
def test_forms_of_the_same_manifest(read, text):
    assert read(text) == (NAMES, CLASSES)


@pytest.mark.parametrize(
    "text",
    [
        "a/1.png\nb/2, é.JPG",
        "My pets\nfile\na/1.png\nb/2, é.JPG",
        'path,label\na/1.png,\n"b/2, é.JPG"',
        ',path\n0,a/1.png\n1,"b/2, é.JPG"',
        ',0\n0,a/1.png\n1,"b/2, é.JPG"',
        '"","x"\n"1","a/1.png"\n"2","b/2, é.JPG"',
        'Unnamed: 0,index,path\n9,4,a/1.png\n3,1,"b/2, é.JPG"',
    ],
)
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
        ('a/1.png,"cat\nb/2.png,dog\n', "line 1, opens a quote"),
        ('path,label\na/1.png,"cat\nb/2.png,dog"\nb/3.png,dog', "line 2, opens a quote"),
        ('path,label,note\na/1.png,cat,"dark\nb/2.png,dog,', "line 2, opens a quote"),
        ('"a/1.png\nb/2.png\n', "line 1, opens a quote"),
        ('a/1.png,"cat\nb/2.png', "line 1, opens a quote"),
        pytest.param('a/1.png,"cat\n' + "b/2.png,dog\n" * 20_000, "line 1, opens", id="long"),
        ("a/0.pgn,dog\na/1.png,cat", r"not under.*a/0\.pgn"),
        ("c/0,dog\na/1.png,cat", "not under.*c/0"),
        ("rex.pgn,target\na/1.png,cat", r"not under.*rex\.pgn"),
        ("tom,cat\na/1.png,cat", "not under.*tom"),
        ("path,label\nrex,dog\na/1.png,cat", "not under.*rex"),
        ("path\nrex\na/1.png", "not under.*rex"),
        ("path,label\n,dog\na/1.png,cat", "line 2, has no image path"),
        ("path,label\na/1.png,tench, Tinca tinca", "line 2, has more cells"),
        ("a/1.png,cat\n./a\\1.png,dog", "two classes: 'cat' on line 1 and 'dog' on line 2"),
        ("path,label,split\na/1.png,cat,train\na/1.png,cat,test", "one manifest per split"),
    ],
)
def test_what_is_wrong_is_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


@pytest.fixture
def classes(tmp_path):
    def classes(labels, header="path;label", line="{}.png;{}"):
        rows = [line.format(*pair) for pair in enumerate(labels.split(" "))]
        (tmp_path / "list.csv").write_text("\n".join([header, *rows]), "utf-8")
        _, found = manifest_rows(read_table(tmp_path / "list.csv", is_image_name))
        return " ".join(one or "_" for one in found)

    return classes


@pytest.mark.parametrize(
    ("labels", "expected", "warning"),
    [
        ("7.0 7 7,00 7.000e+00 007", "7 7 7 7 007", ""),
        ("cat NA nan -1 #N/A NULL NA", "cat _ _ _ _ _ _", "'NA' (2)"),
        ("0 1 -1.0 None", "0 1 _ _", "'-1' (1), 'None' (1)"),
        ("None Mild Na Nan 1.5", "None Mild Na Nan 1.5", ""),
        ("1.2E+03 １ cat\0", "1200 1 cat", ""),
        ("1 1.000", "_ _", "quantities"),
        ("-1 1", "-1 1", ""),
        ("-2 -1 0", "-2 -1 0", ""),
        ("1 0.37 NA", "_ _ _", "quantities, such as 0.37 on line 3"),
        ("0,37 1e-05", "_ _", "quantities"),
    ],
)
def test_which_labels_are_classes(classes, messages, labels, expected, warning):
    assert classes(labels) == expected
    assert warning in messages.text if warning else not messages.text


def test_fractions_are_classes_where_the_header_says_so(classes):
    assert classes("0 0.5", "path;class") == "0 0.5"


@pytest.mark.parametrize(
    ("header", "labels", "expected"),
    [
        ("", "0 1 2", "_ _ _"),
        ("id,path", "1 2 3", "_ _ _"),
        ("", "1 2 3", "1 2 3"),
        ("id,path", "1 1 2", "1 1 2"),
        ("identity,path", "0 1 2", "0 1 2"),
    ],
)
def test_row_numbers_are_no_classes(classes, header, labels, expected):
    assert classes(labels, header, "{1},{0}.png") == expected


@pytest.mark.parametrize("separator", "\t;|")
@pytest.mark.parametrize("header", ["", "label,path\n"])
def test_a_class_with_commas_before_the_path(read, separator, header):
    text = f"{header.replace(',', separator)}tench, Tinca tinca{separator}a/1.png"
    assert read(text) == (["a/1.png"], ["tench, Tinca tinca"])


def test_a_wrapped_cell_is_one_class(read):
    assert read('a/1.png,"big\ncat"')[1] == ["big cat"]


def test_a_column_under_another_heading_is_named_and_a_split_is_no_class(read, messages):
    assert read("path,split,kind\na/1.png,train,cat")[1] == ["cat"]
    assert "'kind'" in messages.text


def test_a_repeated_row_is_kept_and_named(read, messages):
    assert read("a/1.png,cat\na/1.png,cat")[0] == ["a/1.png"] * 2
    assert "more than once" in messages.text


def test_another_encoding_is_named(read):
    with pytest.raises(UserError, match="UTF-8"):
        read("a/1.png,é", "cp1252")
