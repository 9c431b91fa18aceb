"""DICOM files give the modality's values, however they are stored."""

import imagecodecs
import numpy as np
import pytest

from ssl_trainers import UserError, inspect
from ssl_trainers.datasets.decode.formats import dicom as reader
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.loading.images import open_images
from tests.scans import dicom, item, pydicom, raw, save

uid = pydicom.uid
STORED = np.random.default_rng(0).integers(100, 2000, (16, 16)).astype(np.uint16)
SIGNED = STORED.astype(np.int16) - 1000
COLOURS = np.random.default_rng(0).integers(0, 256, (16, 16, 3)).astype(np.uint8)


def read(dataset, folder, **reading):
    save(dataset, folder / "a.DCM")
    return raw(open_images(folder, reading=ReadOptions(**reading))).squeeze()


def compressed(dataset, syntax, *frames):
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = pydicom.encaps.encapsulate(list(frames))
    dataset["PixelData"].VR = "OB"
    return dataset


@pytest.mark.parametrize(
    ("stored", "elements", "expected"),
    [
        (STORED, {"RescaleSlope": 0.5, "RescaleIntercept": -1024}, STORED / 2 - 1024),
        (SIGNED, {"RescaleSlope": None, "RescaleIntercept": 24}, SIGNED + 24),
        (STORED, {"colours": "MONOCHROME1", "bits": 12}, 4095 - STORED),
        (SIGNED, {"colours": "MONOCHROME1", "RescaleSlope": 2}, 2 * (-1 - SIGNED)),
        (STORED | 0x8000, {"BitsStored": 12, "HighBit": 11}, STORED),  # an overlay's bit
    ],
)
def test_values_are_in_the_modalitys_units_with_bright_high(tmp_path, stored, elements, expected):
    np.testing.assert_array_equal(read(dicom(stored, **elements), tmp_path), expected)


def test_a_modality_table_is_applied(tmp_path):
    table, lut = np.arange(2000, dtype="<u2") * 3, item()
    lut.add_new("LUTDescriptor", "US", [2000, 100, 16])
    lut.add_new("LUTData", "OW", table.tobytes())
    found = read(dicom(STORED, ModalityLUTSequence=[lut]), tmp_path)
    np.testing.assert_array_equal(found, table[STORED - 100])


@pytest.mark.parametrize(("kind", "stated"), [("SS", -2000), ("US", 63536)])
def test_padding_becomes_the_darkest_measured_value(tmp_path, kind, stated):
    dataset = dicom(np.where(np.eye(16), -2000, SIGNED).astype(np.int16))
    dataset.add_new("PixelPaddingValue", kind, stated)
    darkest = SIGNED[np.eye(16) == 0].min()
    np.testing.assert_array_equal(read(dataset, tmp_path), np.where(np.eye(16), darkest, SIGNED))


def test_padding_amid_the_measured_values_changes_nothing(tmp_path):
    dataset = dicom(SIGNED)
    dataset.add_new("PixelPaddingValue", "SS", int(np.sort(SIGNED, None)[100]))
    np.testing.assert_array_equal(read(dataset, tmp_path), SIGNED)


def test_palettes_and_ybr_give_rgb(tmp_path):
    dataset = dicom(COLOURS[..., 0].copy(), "PALETTE COLOR")
    palette = np.random.default_rng(1).integers(0, 65536, (256, 3)).astype("<u2")
    for colour, entries in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.tobytes())
    np.testing.assert_array_equal(read(dataset, tmp_path), (palette >> 8)[COLOURS[..., 0]])
    ybr = pydicom.pixels.convert_color_space(COLOURS, "RGB", "YBR_FULL")
    np.testing.assert_allclose(read(dicom(ybr, "YBR_FULL"), tmp_path), COLOURS.astype(int), atol=1)
    flat = np.full_like(COLOURS, (200, 90, 30))
    jpeg = compressed(dicom(flat, "YBR_FULL"), uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode(flat))
    np.testing.assert_allclose(read(jpeg, tmp_path), flat.astype(int), atol=2)


@pytest.mark.parametrize("stored", [STORED, SIGNED])
@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lambda v: imagecodecs.ljpeg_encode(v.view("u2"), bitspersample=16)),
        (uid.JPEGLSLossless, lambda v: imagecodecs.jpegls_encode(v.view("u2"))),
        (uid.JPEG2000Lossless, lambda v: imagecodecs.jpeg2k_encode(v, 0, codecformat="j2k")),
        (uid.RLELossless, None),
        (uid.DeflatedExplicitVRLittleEndian, None),
        (uid.ImplicitVRLittleEndian, None),
    ],
)
def test_every_lossless_syntax_gives_the_same_frames(tmp_path, stored, syntax, encode):
    dataset = dicom(frames := np.stack([stored, stored.T]))
    if encode:
        compressed(dataset, syntax, *map(encode, frames))
    elif syntax == uid.RLELossless:
        dataset.compress(syntax)
    else:
        dataset.file_meta.TransferSyntaxUID = syntax
    np.testing.assert_array_equal(read(dataset, tmp_path), frames)


def test_an_enhanced_file_rescales_each_frame_by_its_own_line(tmp_path):
    def group(slope):
        return item(PixelValueTransformationSequence=[item(RescaleSlope=slope, RescaleIntercept=1)])

    dataset = dicom(np.stack([STORED] * 2), SharedFunctionalGroupsSequence=[group(2)])
    dataset.PerFrameFunctionalGroupsSequence = [item(), group(3)]
    np.testing.assert_array_equal(read(dataset, tmp_path), [2 * STORED + 1, 3 * STORED + 1])


def test_as_a_picture_it_is_seen_through_its_window(tmp_path):
    dataset = dicom(STORED, "MONOCHROME1", 12, WindowCenter=[1000, 5], WindowWidth=[500, 5])
    expected = 255 - 255 * pydicom.pixels.apply_windowing(STORED, dataset) / 4095
    np.testing.assert_allclose(
        read(dataset, tmp_path, pixels="picture")[..., 0], expected, atol=0.6
    )
    whole = read(dicom(STORED), tmp_path, pixels="picture")
    assert (whole.min(), whole.max()) == (0, 255)


def test_a_scan_is_scaled_whole_and_not_tiled(tmp_path):
    save(dicom(np.tile(STORED, (10, 10))), tmp_path / "a.dcm")
    assert len(open_images(tmp_path).each_tile()) == 1
    assert len(open_images(tmp_path, reading=ReadOptions(fit="tile")).each_tile()) == 9


def test_damage_and_sizes_past_the_limits_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_INFLATED", 10_000)
    whole = save(dicom(STORED), tmp_path / "whole.dcm").read_bytes()
    (tmp_path / "cut.dcm").write_bytes(whole[:-100])
    (tmp_path / "bare.dcm").write_bytes(whole[: -STORED.nbytes - 12])
    save(dicom(STORED, Rows=60_000, Columns=30_000), tmp_path / "wide.dcm")
    save(dicom(STORED, NumberOfFrames=10**7), tmp_path / "long.dcm")
    save(dicom(STORED, NumberOfFrames=10**6), tmp_path / "many.dcm")
    large = imagecodecs.jpegls_encode(np.tile(STORED, (4, 4)))
    save(compressed(dicom(STORED), uid.JPEGLSLossless, large), tmp_path / "liar.dcm")
    save(compressed(dicom(STORED), uid.MPEG2MPML, b"film"), tmp_path / "film.dcm")
    deflated = dicom(np.zeros((99, 99), "u2"))
    deflated.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    save(deflated, tmp_path / "deflated.dcm")
    found = inspect(tmp_path)
    assert found["images"] == 1
    for name, reason in {
        "cut": "cut short",
        "bare": "ends before its pixels",
        "wide": "larger than 170,000,000 pixels",
        "long": "more than 4 GB",
        "many": "more than 200,000 slices",
        "liar": "damaged",
        "film": "MPEG2",
        "deflated": "inflates to more",
    }.items():
        assert reason in found["skipped"][f"{name}.dcm"]


def test_mixed_modalities_are_pointed_out(tmp_path, messages):
    for number in range(3):
        save(dicom(SIGNED), tmp_path / f"ct{number}.dcm")
    save(dicom(STORED, Modality="MR"), tmp_path / "mr.dcm")
    assert len(open_images(tmp_path)) == 4
    assert "mixes files of CT (3), MR (1)" in messages.text
    for number in range(30):
        save(
            dicom(COLOURS if number < 12 else STORED, "RGB" if number < 12 else "MONOCHROME2"),
            tmp_path / f"{number}.dcm",
        )
    with pytest.raises(UserError, match="give --image-kind picture"):
        open_images(tmp_path)
    assert len(open_images(tmp_path, reading=ReadOptions("picture"))) == 34
