import errno
import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from ssl_trainers import UserError, inspect
from ssl_trainers.cli.main import main
from ssl_trainers.datasets.video import decode
from ssl_trainers.datasets.video.loading import open_videos
from ssl_trainers.datasets.video.sources import list_videos
from ssl_trainers.utils.errors import DataChanged
from tests.footage import counting, numbers, write_frames, write_video
from tests.helpers import pixels_of

SIZE = (16, 32)


def frames_of(source, wanted=None, size=SIZE, **options):
    """Of the only video. Cached and sought frames must be the same."""
    found = []
    for cache_gb in (1, 0):
        videos = open_videos(source, size, cache_gb=cache_gb, **options)
        assert videos.streamed == (not cache_gb)
        every = np.arange(videos.pixels.lengths[0])
        found.append(videos.pixels.frames(0, every if wanted is None else np.array(wanted)))
    np.testing.assert_array_equal(*found)
    return found[0]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"audio": True}),
        ("a.MOV", "libx264", {"rate": Fraction(30000, 1001)}),
        ("a.avi", "mpeg4", {"bf": "2"}),
        ("a.avi", "libx264", {}),
        ("a.webm", "libvpx", {"rate": 30}),
        ("a.mkv", "libx264", {"rate": 24, "x264-params": "open-gop=1"}),
        ("a.mpg", "mpeg2video", {"bf": "2"}),
        ("a.mts", "libx264", {}),
    ],
)
def test_every_container_gives_every_frame_once(tmp_path, name, codec, options):
    write_video(tmp_path / name, counting(200), codec, **options)
    assert numbers(frames_of(tmp_path)).tolist() == list(range(200))
    for wanted in ([[199, 3], [100, 100]], [23, 24, 25], [198]):
        assert numbers(frames_of(tmp_path, wanted)).tolist() == wanted


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_late_clip_is_sought_not_decoded_from_the_start(tmp_path, monkeypatch, name):
    write_video(tmp_path / name, counting(2000))
    footage, stamp, seen = open_videos(tmp_path, SIZE, cache_gb=0).pixels, decode._stamp, []
    monkeypatch.setattr(decode, "_stamp", lambda *args: seen.append(1) or stamp(*args))
    monkeypatch.setattr(decode.VideoFile, "scan", None)
    assert numbers(footage.frames(0, np.array([1900, 1904]))).tolist() == [1900 % 256, 1904 % 256]
    assert 0 < len(seen) < 60


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_rate_is_sampled_by_time(tmp_path, name):
    """One second at 50 frames a second, then two at 12.5."""
    times = np.concatenate([np.arange(0, 1000, 20), np.arange(1000, 3001, 80)])
    write_video(tmp_path / name, counting(len(times)), milliseconds=times)
    found = numbers(frames_of(tmp_path, frame_rate=25))
    assert found[:75].tolist() == [*range(0, 50, 2), *np.repeat(range(50, 75), 2)]
    assert len(found) == 76


def test_other_rates_are_brought_to_that_of_the_middle_video(tmp_path):
    for rate in (15, 30, 60):
        write_video(tmp_path / "mixed" / f"{rate}.mp4", counting(2 * rate), rate=rate)
    videos = open_videos(tmp_path / "mixed", SIZE)
    assert (videos.info().frame_rate, videos.pixels.lengths.tolist()) == (30, [60] * 3)
    found = [numbers(videos.pixels.frames(row, np.arange(4))).tolist() for row in range(3)]
    assert found == [[0, 0, 1, 1], [0, 1, 2, 3], [0, 2, 4, 6]]
    assert open_videos(tmp_path / "mixed" / "60.mp4").info().frame_rate == 30


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_phones_video_comes_out_upright(tmp_path, turns):
    """The matrix in an MP4's track header turns the stored picture clockwise."""
    path = write_video(tmp_path / "a.mp4", np.rot90(counting(20), turns, axes=(1, 2)))
    cos, sin = [(0, 1), (-1, 0), (0, -1)][turns - 1]
    content = bytearray(path.read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = struct.pack(">5i", *(v << 16 for v in (cos, sin, 0, -sin, cos)))
    path.write_bytes(content)
    assert numbers(frames_of(tmp_path)).tolist() == list(range(20))
    assert inspect(tmp_path)["widths"]["max"] == 64


@pytest.mark.parametrize("matrix", [(-1, 0, 0, 1), (1, 0, 0, -1), (0, 1, 1, 0), (0, -1, -1, 0)])
def test_a_mirror_in_the_display_matrix_is_followed(tmp_path, matrix):
    """The stored point (x, y) is shown at (ax + cy, bx + dy)."""
    a, b, c, d = matrix
    shown = np.kron(np.arange(8).reshape(2, 4) * 30, np.ones((8, 8))).astype(np.uint8)
    stored = shown[::d, ::a] if a else shown[::b, ::c].T
    path = write_video(tmp_path / "a.mp4", np.tile(stored[..., None], (20, 1, 1, 3)))
    content = bytearray(path.read_bytes())
    start = content.index(b"tkhd") + 44
    content[start : start + 20] = struct.pack(">5i", *(v << 16 for v in (a, b, 0, c, d)))
    path.write_bytes(content)
    found = frames_of(tmp_path, [0, 17])[:, 4::8, 4::8, 0]
    np.testing.assert_allclose(found, [shown[4::8, 4::8]] * 2, atol=10)


def test_a_refusal_that_passes_is_not_remembered(tmp_path, monkeypatch):
    for name in "abc":
        write_video(tmp_path / f"{name}.mp4", counting(20))
    opened = av.open

    def refusing(file, *arguments, **options):
        if str(getattr(file, "name", file)).endswith("b.mp4"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return opened(file, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(av, "open", refusing)
        assert open_videos(tmp_path, SIZE).skipped == {"b.mp4": "Permission denied"}
    assert len(open_videos(tmp_path, SIZE)) == 3


def test_odd_sizes_wide_pixels_and_red(tmp_path):
    write_video(tmp_path / "odd/a.mp4", counting(20, 33, 67))

    def wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    write_video(tmp_path / "wide/a.mp4", counting(20, 32, 32), prepare=wide_pixels)
    for name in ("odd", "wide"):
        assert numbers(frames_of(tmp_path / name)).tolist() == list(range(20))
    write_video(tmp_path / "red/a.mp4", np.full((16, 16, 16, 3), (255, 0, 0), np.uint8))
    assert frames_of(tmp_path / "red", size=(9, 11))[0, 4, 5] == pytest.approx([255, 0, 0], abs=6)


@pytest.mark.parametrize("claimed", [3, 100_000])
def test_the_headers_frame_count_is_not_believed(tmp_path, claimed):
    path = write_video(tmp_path / "a.avi", counting(40), "mpeg4")
    content = bytearray(path.read_bytes())
    for chunk, offset in ((b"avih", 24), (b"strh", 40)):
        struct.pack_into("<I", content, content.index(chunk) + offset, claimed)
    path.write_bytes(content)
    assert numbers(frames_of(tmp_path)).tolist() == list(range(40))


def test_short_and_damaged_videos_are_counted_and_named(tmp_path, messages, capsys):
    folder = tmp_path / "videos"
    for name, count in [("a/1", 20), ("a/2", 30), ("b/3", 40), ("b/4", 16), ("b/short", 15)]:
        whole = write_video(folder / f"{name}.mp4", counting(count)).read_bytes()
    (folder / "a/cut.mp4").write_bytes(whole[: len(whole) // 2])
    (folder / "a/empty.avi").touch()
    (folder / "a/playlist.mp4").write_text("ffconcat version 1.0\nfile 1.mp4\n")
    videos = open_videos(folder, SIZE)
    assert (videos.paths, videos.classes) == (
        ["a/1.mp4", "a/2.mp4", "b/3.mp4", "b/4.mp4"],
        ("a", "b"),
    )
    assert "3 of the 8 files" in messages.text
    assert "b/short.mp4 (too short: 15 of 16 frames)" in messages.text
    with pytest.raises(UserError, match="No video is as long as a clip"):
        open_videos(folder / "b", SIZE, frames=64)

    assert main(["inspect", str(folder), "--out", str(tmp_path / "look")]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("videos:     4", "16 to 40", "a/cut.mp4", "h264 (4)"))
    assert pixels_of(tmp_path / "look/montage.png").shape == (4 * 32, 12 * 32, 3)


def test_a_changed_file_is_noticed(tmp_path):
    write_video(tmp_path / "a.mp4", counting(40))
    before = open_videos(tmp_path, SIZE, cache_gb=0)
    write_video(tmp_path / "a.mp4", counting(40)[::-1])
    with pytest.raises(DataChanged, match=r"a\.mp4 changed"):
        before.take(np.array([0]))
    assert numbers(frames_of(tmp_path))[0] == 39
    with pytest.raises(DataChanged, match="was removed"):  # by the scan of the new file
        before.take(np.array([0]))
    assert open_videos(tmp_path, SIZE).info().fingerprint != before.info().fingerprint


def test_a_folder_of_frames_is_a_video_in_natural_order(tmp_path):
    write_frames(tmp_path / "wave" / "take 1", counting(20))
    assert numbers(frames_of(tmp_path)).tolist() == list(range(20))
    assert inspect(tmp_path)["images"] == 20
    assert inspect(tmp_path, videos=True)["classes"] == {"wave": 1}


def test_split_lists_and_manifests(tmp_path):
    root, splits = tmp_path / "videos", tmp_path / "splits"
    for folder in (root / "jump/frames", root / "sit_down", splits):
        folder.mkdir(parents=True)
    for name in ("jump/a 1.avi", "jump/b.avi", "sit_down/c.avi"):
        (root / name).touch()

    def listed(name):
        listing = list_videos(str(splits / name), root)
        return list(zip(listing.names, listing.classes, strict=True))

    expected = [("jump/a 1.avi", "jump"), ("sit_down/c.avi", "sit_down")]
    (splits / "trainlist01.txt").write_bytes(
        b"\xef\xbb\xbfjump/a 1.avi 1\r\n\r\nsit_down\\c.avi 2\r\n"
    )
    (splits / "testlist01.txt").write_text("jump/frames.avi\n")
    (splits / "all.csv").write_text(
        "My clips\nPath;Label\njump/a 1.avi;jump\nsit_down/c.avi;sit_down"
    )
    (splits / "jump_test_split1.txt").write_text("a 1.avi 1 \nb.avi 2 \nframes.avi 0 \n")
    (splits / "sit_down_test_split1.txt").write_text("c.avi 1 \n")
    (splits / "sit_down_test_split2.txt").write_text("c.avi 2 \n")
    assert listed("trainlist01.txt") == listed("train1") == listed("all.csv") == expected
    assert listed("testlist01.txt") == [("jump/frames", "jump")]
    assert listed("test1") == [("jump/b.avi", "jump")]
    (tmp_path / "videos.zip").touch()
    for source, message in [
        (splits, "several splits"),
        (splits / "jump_test_split1.txt", "mixes the splits"),
        (splits / "trainlist01.txt", "2 of the 2 videos.*--image-root"),
        (tmp_path / "videos.zip/train", "Unpack it"),
    ]:
        with pytest.raises(UserError, match=message):
            list_videos(str(source))
