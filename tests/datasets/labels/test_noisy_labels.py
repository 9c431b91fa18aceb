import numpy as np
import pytest

from ssl_trainers import UserError
from ssl_trainers.datasets.labels.attributes import read_attributes
from ssl_trainers.datasets.labels.noise import true_labels, with_label_noise
from ssl_trainers.datasets.sampling.groups import StratifiedGroups
from tests.helpers import in_memory

LABELS = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [100, 37, 13]))
CLASSES = "cat", "dog", "eel"


@pytest.fixture(scope="module")
def images():
    return in_memory(np.zeros((len(LABELS), 8, 8, 1), np.uint8), LABELS)


@pytest.mark.parametrize(
    ("share", "changed"), [(0, [0, 0, 0]), (0.29, [29, 10, 3]), (1, [100, 37, 13])]
)
def test_an_exact_share_of_each_class_changes(images, share, changed):
    noisy = with_label_noise(images, share, seed=0)
    assert np.bincount(LABELS[noisy.labels != LABELS], minlength=3).tolist() == changed
    assert set(noisy.labels[LABELS == 0]) == (
        {0} if not share else {1, 2} if share == 1 else {0, 1, 2}
    )
    assert true_labels(noisy) is None if not share else (true_labels(noisy) == LABELS).all()


def test_noise_follows_the_seed_and_not_the_listing(images):
    order, noisy = (
        np.random.default_rng(1).permutation(len(images)),
        with_label_noise(images, 0.4, 0),
    )
    assert (with_label_noise(images.subset(order), 0.4, 0).labels == noisy.labels[order]).all()
    assert (with_label_noise(images, 0.4, 1).labels != noisy.labels).any()


def test_groups_share_labels_and_queues_run_out_before_they_repeat():
    sampler = StratifiedGroups(LABELS, groups=4, size=7, seed=0)
    batches = np.array([sampler(draw) for draw in range(50)]).reshape(50, 4, 7)
    assert (LABELS[batches] == LABELS[batches[:, :1]]).all()
    first, second = LABELS[batches[:, 0]].ravel()[:300].reshape(2, 150)
    assert sorted(first) == sorted(second) == sorted(LABELS)
    assert (first != second).any()
    for label, count in enumerate(np.bincount(LABELS)):
        taken = batches[LABELS[batches] == label]
        rounds = taken[: len(taken) // count * count].reshape(-1, count)
        assert (np.sort(rounds) == np.flatnonzero(np.equal(LABELS, label))).all()
        assert (rounds[0] != rounds[1]).any()
    assert (StratifiedGroups(LABELS, 4, 7, 0)(37) == batches[37].ravel()).all()


@pytest.mark.parametrize(
    "text",
    [
        "1 0.5 0\n-2   3e0 4\n",
        "1\t0.5\t0\t\n\n-2\t3\t4\t",
        "\ufeffAnimals;;\r\n;;\r\n1;0,5;0\r\n-2;3;4\r\n",
        "Table 1\n,Dog,EEL,cat\nfur,0.5,0,1\nlong tail,3,4,-2\n",
        "eel cat dog\n0 1 .5\n4 -2 3",
        "eel cat dog\nfur 0 1 .5\ntail 4 −2 3",
        "cat,name,dog,eel,note\n1,fur,0.5,0,thick\n-2,tail,3,4,",
        ",1,,0.5,0\n,-2,,3,4",
        ",cat,dog,eel\nfur,1,0.5,0\ntail,-2,3,4\nTotal,-1,3.5,4",
    ],
)
def test_attributes_as_people_save_them(tmp_path, text):
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    assert read_attributes(path, CLASSES).tolist() == [[1, 0.5, 0], [-2, 3, 4]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2\n3 4\n5 6", "transposed"),
        ("cat,1,2,3\ndog,4,5,6\neel,7,8,9", "transposed"),
        ("1 2 3 4", "4 columns, and the data has 3 classes"),
        ("1,2,3\n4,,6", "not 3 finite numbers"),
        ("1 2 3\n4 nan 6", "not 3 finite numbers"),
        ("cat,dog,emu\n1,2,3", "lacks the classes eel"),
        ("1,n/a,3\n4,5,6", "not 3 finite numbers: 1, n/a"),
        ("x,2,3\n4,5,6", "not 3 finite numbers: x"),
        ("cat,dog,eel\n1,inf,3\n4,5,6", "not 3 finite numbers: 1, inf"),
        ("", "no numbers"),
    ],
)
def test_faulty_attributes_are_named(tmp_path, text, cause):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_attributes(path, CLASSES)


@pytest.mark.parametrize(
    "text", ["fur,0,1\ntail,1,1", ",1,0\n0,1,0\n1,1,1", "Attribute,1,0\nfur,1,0\ntail,1,1"]
)
def test_classes_that_are_numbers_are_not_mistaken_for_values(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text)
    assert read_attributes(path, ("0", "1")).tolist() == [[0, 1], [1, 1]]
