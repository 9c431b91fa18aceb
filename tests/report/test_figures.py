"""The plots and captions are fit for a paper."""

import itertools

import matplotlib
import numpy as np
import pytest

from ssl_trainers.report.captions import Caption, told_apart
from ssl_trainers.report.plots import charts
from ssl_trainers.utils.figures import COLUMN, PALETTE, rendered, styled

# Normal sight, protanopia, deuteranopia and tritanopia in linear RGB (Machado et al., 2009).
SIGHTS = [
    np.eye(3),
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
]
TO_XYZ = [[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]]  # of white
NETWORK = {"trained_by": "simclr", "model": "convnet4", "width": 1, "image_size": [32, 32]}


@pytest.mark.parametrize("sight", SIGHTS)
def test_colour_blind_readers_can_tell_the_colours_apart(sight):
    rgb = matplotlib.colors.to_rgba_array(PALETTE)[:, :3]
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    xyz = (linear @ np.transpose(sight)).clip(0, 1) @ np.transpose(TO_XYZ)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    lab = np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(lab, 2)) > 15


def test_a_crowded_chart_fits_a_column_whatever_the_users_style():
    names = [f"$method^${n}, convnet4, 32 px" for n in range(11)] + ["a/long/name" * 9]
    series = {name: [(1, 0.3, 0.2, 0.4), (5000, 0.7, 0.6, 0.8)] for name in names}
    with matplotlib.rc_context({"font.size": 30, "pdf.fonttype": 3}):
        looks = charts.styles(names, references=names[:5])
        figure = charts.line_chart(series, looks, ("labels per class", "linear accuracy"), True)
        pdf = rendered(figure, "pdf")
    assert (b"/FontFile2" in pdf, b"/Type3" in pdf) == (True, False)
    (axes,) = figure.axes
    assert len({line.get_color() for line in axes.lines}) == 12
    assert len({line.get_marker() for line in axes.lines}) == 12
    assert axes.collections[0].get_segments()[0][:, 1].tolist() == [0.6, 0.8]
    with styled():
        figure.draw_without_rendering()
        drawn = figure.get_tightbbox()
    assert 0 <= drawn.x0 < drawn.x1 <= COLUMN == figure.get_figwidth()
    assert 0 <= drawn.y0 < drawn.y1 <= figure.get_figheight()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "simclr, convnet4, 32 px"),
        ({"width": 0.5, "image_size": [64, 48]}, "simclr, convnet4 ×0.5, 64×48 px"),
        ({"trained_by": "random", "image_size": None}, "random start, convnet4"),
        ({"trained_by": "/home/me/a.onnx", "model": "onnx"}, "a.onnx, onnx, 32 px"),
    ],
)
def test_a_caption_names_the_method_the_backbone_and_the_size(changes, expected):
    assert str(Caption.of(NETWORK | changes)) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"learning_rate": 0.1}, ["simclr (learning rate 1)", "simclr (learning rate 0.1)"]),
        ({}, ["simclr (a)", "simclr (b)"]),
        ({"learning_rate": 2, "seed": 1, "views": 4}, ["simclr (a)", "simclr (b)"]),
    ],
)
def test_equal_captions_get_a_few_differing_settings_or_else_their_folders(settings, expected):
    usual = {"learning_rate": 1, "seed": 0}
    captions = {
        "a": Caption.of(NETWORK, settings=usual, folder="a"),
        "b": Caption.of(NETWORK, settings=usual | settings, folder="b"),
        "c": Caption.of(NETWORK | {"model": "vit4"}, folder="c"),
    }
    assert [one.method for one in told_apart(captions).values()] == [*expected, "simclr"]
