import pytest

from tests.tasks.shapes import write_scenes


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    return write_scenes(root / "train", 48, seed=0), write_scenes(root / "val", 20, seed=1)
