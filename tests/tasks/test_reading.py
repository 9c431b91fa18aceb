"""Targets as users save them give the same result as clean ones, or a message naming the cause."""

import shutil

import numpy as np
import pytest
from PIL import Image

from ssl_trainers import UserError
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.tasks.registry import TaskSettings, with_inferred_task
from tests.tasks.shapes import write_scenes

NAN = np.nan


@pytest.fixture
def root(tmp_path):
    return write_scenes(tmp_path / "set", 3, seed=0)


def manifest(root, text):
    for letter, name in zip("ABC", ("000", "001", "002"), strict=True):
        text = text.replace(f"@{letter}", f"images/{name}.png").replace(
            f"%{letter}", f"masks/{name}.png"
        )
    (root / "table.csv").write_text(text.replace("/n", "\n"))
    return root / "table.csv"


def read(source, trained_on=None, **given):
    task = TaskSettings.parse(with_inferred_task(given, str(source))).make_task()
    images = task.with_targets(open_images(source, **task.opening), trained_on)
    return task, images


@pytest.mark.parametrize(
    ("text", "task"),
    [
        ("path,size/n@A,1.5/n@B,2", "numbers"),
        ("path;target/n@A;1,5/n@B;2", "numbers"),
        ("path,size/n@A,\N{MINUS SIGN}1.5/n@B,2", "numbers"),
        ("path,size/n@A,1/n@B,2.0", None),
        ("path,class/n@A,1.5/n@B,2", None),
        ("path,a,b/n@A,0,1/n@B,1,", "tags"),
        ("path,tags/n@A,a;b/n@B,a", "tags"),
        ("path,label/n@A,a;b/n@B,a", None),
        ("path,label,a,b/n@A,x,0,1/n@B,y,1,0", None),
        ("path,size,site/n@A,1.5,x/n@B,2,y", None),
        ("mask,image/n%A,@A/n%B,@B", "masks"),
    ],
)
def test_a_task_is_inferred_only_where_there_is_one_reading(root, text, task, messages):
    assert with_inferred_task({}, str(manifest(root, text))).get("task") == task
    assert (f"The task is {task}, because" in messages.text) == bool(task)


def test_masks_are_neither_examples_nor_a_class(root, tmp_path):
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path, "set")
    for source in (root, archive):
        images = open_images(source)
        assert (len(images), images.classes) == (3, ())
        assert with_inferred_task({}, str(source)) == {"task": "masks"}
    for file in (root / "masks").iterdir():
        file.rename(file.with_stem(f"worn{file.stem}"))
    assert open_images(root).classes == ("images", "masks")


@pytest.mark.parametrize(
    "text",
    [
        "path,Cat,Dog/n@A,1,0/n@B,,/n@C,1,1",
        "Pets/n/npath;Cat;Dog;note/n@A;1,0;0,0;odd/n@B;NA;;/n/n@C;TRUE;yes;fine",
        ",Dog,path,Cat/n0,0,@A,1/n1,,@B,/n2,1,@C,1",
        "path,tags/n@A,Cat/n@B,/n@C,cat; Dog",
        "path,labels/n@A,Cat/n@B,/n@C,Dog Cat",
        'path,tags/n@A,Cat/n@B,/n@C,"Dog,Cat"',
        "path,tags/n@A,Cat/n@B,/n@C,Dog,Cat",
        "path;tags/n@A;['Cat']/n@B;/n@C;['Dog', 'Cat']",
        "path,keywords/n@A,Cat|/n@B,/n@C,Dog|Cat",
    ],
)
def test_tags_read_alike_however_they_are_saved(root, text):
    task, images = read(manifest(root, text), task="tags")
    found = dict(zip(task.names(images.info()), task.targets(images).T.tolist(), strict=True))
    assert found == {"Cat": [1, 1], "Dog": [0, 1]}
    assert images.paths == ["images/000.png", "images/002.png"]


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("path,a,b/n@A,1.5,-1/n@B,,2000/n@C,3,4", {}),
        ("PATH;a;b/n@A;1,500;\N{MINUS SIGN}1/n@B;#N/A;2e3/n@C;3;4,0", {}),
        ("path,id,b,a/n@A,7,-1,1.5/n@B,8,2000,/n@C,5,4,3", {"target": ["A", "b"]}),
    ],
)
def test_numbers_read_alike_and_an_empty_cell_is_no_zero(root, text, given):
    task, images = read(manifest(root, text), task="numbers", **given)
    np.testing.assert_array_equal(task.targets(images), [[1.5, -1], [NAN, 2000], [3, 4]])


def test_target_names_a_column_of_classes_or_an_array(root, tmp_path):
    _, images = read(manifest(root, "path,a,b/n@A,x,7/n@B,y,8/n@C,x,8"), target="b")
    assert (images.classes, images.labels.tolist()) == (("7", "8"), [0, 1, 1])
    np.savez(tmp_path / "a.npz", images=np.zeros((3, 16, 16, 3), np.uint8), size=[0.5, NAN, 2])
    task, images = read(tmp_path / "a.npz", task="numbers", target="size")
    assert task.targets(images).tolist() == [[0.5], [2]]


def test_a_test_set_has_the_tags_of_training(root, messages):
    trained_on = read(manifest(root, "path,tags/n@A,bare soil;cat/n@B,dog"))[1].info()
    task, images = read(
        manifest(root, "path,tags/n@A,bare soil/n@B,owl/n@C,none"), trained_on, task="tags"
    )
    assert task.targets(images).tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 0]]
    assert "training lacked: owl" in messages.text
    assert "cat, dog, so these are left out" in messages.text


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("tags", "path,a,b/n@A,1,0/n@B,0,2/n@C,1,1", "line 3: '2' under 'b' is neither 0 nor 1"),
        ("tags", "path,a,b/n@A,0,0/n@B,0,0", "No image of .* has a tag"),
        ("numbers", "path,a/n@A,1/n@B,12 kg", "line 3: '12 kg' under 'a' is no number"),
        ("numbers", "path,a,b/n@A,1,3/n@B,2,x/n@C,3,4", "line 3: 'x' under 'b'"),
        ("numbers", "path;a;b/n@A;1;1.222,5/n@B;2;(3)", "line 2: '1.222,5' under 'b'"),
        ("numbers", "path,a/n@A,inf/n@B,2", "line 2: 'inf'"),
        ("numbers", "path,a/n@A,1e99/n@B,2", "line 2.*too large"),
        ("numbers", 'path,a/n@A,"1,250"/n@B,2', "line 2.*thousands"),
        ("numbers", "path;a/n@A;1.250/n@B;2,5", "line 3.*one mark"),
        ("numbers", "path,a/n@A,1/n@B,2,5", "line 3.*no heading"),
        ("numbers", "path,a/n@A,1/n@B,1", "two different values"),
        ("numbers", "path/n@A/n@B", "no column of numbers"),
        ("masks", "path,mask/n@A,%A/n@B,masks/9.png", "masks/9.png"),
        ("masks", "path,a/n@A,1/n@B,2", "has no masks"),
    ],
)
def test_a_bad_target_is_named_by_its_line(root, task, text, message):
    with pytest.raises(UserError, match=message):
        read(manifest(root, text), task=task)


def rewrite_masks(root, change, suffix=".png"):
    for file in list((root / "masks").iterdir()):
        picture = change(np.array(Image.open(file)))
        file.unlink()
        picture.save(file.with_suffix(suffix))


def with_palette(mask):
    picture = Image.fromarray(mask)
    picture.putpalette([9, 9, 9, 200, 0, 0, 200, 0, 0])  # Two classes look alike.
    return picture


COLOURS = np.uint8([[0, 0, 0], [0, 128, 0], [255, 0, 0]])


@pytest.mark.parametrize(
    ("change", "names"),
    [
        (with_palette, ["0", "1", "2"]),
        (lambda mask: Image.fromarray(mask).convert("RGB"), ["0", "1", "2"]),
        (lambda mask: Image.fromarray(mask).convert("LA"), ["0", "1", "2"]),
        (lambda mask: Image.fromarray(mask.astype(np.uint16) * 300), ["0", "300", "600"]),
        (lambda mask: Image.fromarray(COLOURS[mask]), ["#000000", "#008000", "#ff0000"]),
        (
            lambda mask: Image.fromarray(np.dstack([COLOURS[mask], np.uint8(255) * (mask > 0)])),
            None,
        ),
    ],
)
def test_masks_read_alike_in_any_colour_mode(root, change, names):
    wanted = [np.array(Image.open(file)) for file in sorted((root / "masks").iterdir())]
    rewrite_masks(root, change)
    task, images = read(root)
    np.testing.assert_array_equal([images.mask(n) for n in range(3)], wanted)
    assert names in (None, task.names(images.info()))


def test_255_is_a_class_only_beside_0_alone(root):
    wanted = np.array(Image.open(root / "masks/001.png"))
    rewrite_masks(root, lambda mask: Image.fromarray(np.where(mask == 0, np.uint8(255), mask)))
    images = read(root)[1]
    assert images.paths[0] == "images/001.png"  # All of the first mask is ignored.
    np.testing.assert_array_equal(images.mask(0), np.uint8([255, 0, 1])[wanted])
    rewrite_masks(root, lambda mask: Image.fromarray(mask == 1))
    np.testing.assert_array_equal(read(root)[1].mask(1), wanted == 1)
    Image.fromarray(np.uint8(wanted == 1)).save(root / "masks/001.png")
    with pytest.raises(UserError, match=r"masks/002.png .* by 255"):
        read(root)


def smoothed(mask):
    return Image.fromarray(mask * 100).resize((37, 37), Image.Resampling.BICUBIC).resize((24, 24))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "masks/001.png").unlink(), "no mask: images/001.png"),
        (lambda root: (root / "images/001.png").unlink(), "no image: masks/001.png"),
        (lambda root: (root / "masks/001.png").write_text("?"), "masks/001.png.*image format"),
        (lambda root: Image.new("L", (24, 20)).save(root / "masks/001.png"), "001.png.*24 by 20"),
        (lambda root: Image.new("L", (24, 24)).save(root / "masks/001.bmp"), "two masks.*001.bmp"),
        (lambda root: rewrite_masks(root, Image.fromarray, ".jpg"), "masks/000.jpg.*JPEG"),
        (lambda root: rewrite_masks(root, smoothed), r"masks/00\d.png.*smeared"),
        (lambda root: rewrite_masks(root, lambda mask: Image.fromarray(0 * mask)), "have 1 values"),
    ],
)
def test_a_bad_mask_is_named_by_its_file(root, spoil, message):
    spoil(root)
    with pytest.raises(UserError, match=message):
        read(root)
