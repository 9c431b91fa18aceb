import json
import shlex
import shutil
import signal
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

from ssl_trainers import Interrupted, UserError, compare, train, transfer, write_report
from ssl_trainers.cli.main import main
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.checks.overlap import warn_of_overlap
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.evaluation.compare.candidates import Candidates
from ssl_trainers.evaluation.compare.ranking import Score
from ssl_trainers.evaluation.curation.pictures import components_beside
from ssl_trainers.report.contents import gather
from ssl_trainers.report.plots.selection import Plots
from ssl_trainers.trainers.pretext.rotation import Rotation
from tests.helpers import stripes

TINY = {"minutes": 0.002, "width": 0.125, "monitor_images": 8}


class Broken(Rotation):
    def build_model(self):
        raise RuntimeError("<b>no network</b>")


class Stopped(Rotation):
    stops = True

    def build_model(self):
        if Stopped.stops:
            raise Interrupted(signal.SIGINT)
        return super().build_model()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.pictures, self.text = set(), [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]
        self.pictures += [value for name, value in attributes if name == "alt"]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    path = tmp_path_factory.mktemp("unlabelled") / "images.npz"
    np.savez(path, images=stripes(64, seed=2)[0])
    return path


@pytest.fixture(autouse=True)
def _no_further_reports(monkeypatch):
    """`compared` writes one before this applies. Each would take longer than its comparison."""
    monkeypatch.setattr("ssl_trainers.api.compare.write_report", lambda *_: None)


@pytest.fixture(scope="module")
def compared(data, unlabelled, tmp_path_factory):
    out = tmp_path_factory.mktemp("a comparison")
    options = {"labelled_data": data / "train", "val_data": data / "val", **TINY}
    return out, options, compare(unlabelled, out, methods=["rotation", Broken, "mae"], **options)


def test_methods_are_ranked_beside_their_references_and_a_failure_sinks_nothing(compared):
    out, _, results = compared
    assert results == json.loads((out / "results.json").read_text())
    entries = {entry["method"]: entry for entry in results["ranking"]}
    assert {name: (entry["model"], entry["reference"]) for name, entry in entries.items()} == {
        "rotation": ("convnet4", False),
        "mae": ("vit4", False),
        "random": ("convnet4", True),
        "random-mae": ("vit4", True),
        "supervised": ("convnet4", True),
    }
    accuracies = [entry["accuracy"] for entry in entries.values()]
    assert accuracies == sorted(accuracies, reverse=True)
    assert entries["mae"]["against_random"]["method"] == "random-mae"
    assert list(results["failed"].values()) == ["RuntimeError: <b>no network</b>"]


def test_a_run_with_damaged_results_keeps_its_row(compared, unlabelled, tmp_path):
    out, options, _ = compared
    run = RunFolder(shutil.copytree(out, tmp_path / "out") / "rotation")
    run.results_file.write_text('{"step": ')
    results = compare(unlabelled, run.path.parent, methods=["rotation"], **options)
    assert not results["failed"]
    assert run.results()["step"] == run.read().total_steps


def test_a_leak_is_not_blamed_on_each_run(compared, unlabelled, tmp_path):
    out, options, _ = compared
    run = RunFolder(shutil.copytree(out, tmp_path / "out") / "rotation")
    images = open_images(unlabelled, (16, 16))
    (leak,) = warn_of_overlap(images, images.subset(np.arange(4)))
    run.results_file.write_text(json.dumps(run.results() | {"warnings": [leak, "It collapsed."]}))
    results = compare(unlabelled, run.path.parent, methods=["rotation"], **options)
    (entry,) = (entry for entry in results["ranking"] if entry["method"] == "rotation")
    assert entry["warnings"] == ["It collapsed."]


def test_the_figures_are_those_of_transfer(compared, data, tmp_path):
    out, _, results = compared
    found = {entry["method"]: entry["accuracy"] for entry in results["ranking"]}
    alone = transfer(out / "rotation", data / "train", data / "val", tmp_path / "probe")
    assert (found["rotation"], found["random"]) == (alone["accuracy"], alone["baseline_accuracy"])
    page = Page(write_report([tmp_path / "probe"], tmp_path / "page.html"))
    assert f"{alone['accuracy']:.3f}" in page.text
    table = (tmp_path / "page-paper" / "transfers.tex").read_text()
    assert r"rotation & convnet4 $\times$0.125 & 16 px & linear & 48" in table


def test_the_page_stands_alone_and_keeps_text_as_text(compared):
    out, _, results = compared
    page = Page(out / "report.html")
    assert {"Accuracy against time", "Accuracy against labels", "imgs-painted"} < {*page.pictures}
    assert all(address.startswith("data:image/") for address in page.addresses)
    assert not page.tags & {"b", "script", "link"}
    for text in ("<b>no network</b>", results["command"], "mask_ratio"):
        assert text in page.text


def test_legends_and_tables_name_the_networks_and_every_point_has_its_interval(compared):
    out, _, results = compared
    figure = Plots.of(gather([out])).overview["Accuracy against labels"]
    legend = [text.get_text() for text in figure.legends[0].get_texts()]
    assert sorted(legend) == [
        "mae, vit4 ×0.125, 16 px",
        "random start, convnet4 ×0.125, 16 px",
        "random start, vit4 ×0.125, 16 px",
        "rotation, convnet4 ×0.125, 16 px",
        "supervised, convnet4 ×0.125, 16 px",
    ]
    for entry, bars in zip(results["ranking"], figure.axes[0].collections, strict=True):
        ends = [ends for _, *ends in entry["intervals_by_labels_per_class"]]
        assert [bar[:, 1].tolist() for bar in bars.get_segments()[::-1]] == ends
        assert ends[-1] == entry["accuracy_interval"]
        for (_, value), (low, high) in zip(
            entry["accuracy_by_labels_per_class"], ends, strict=True
        ):
            assert low <= value <= high
    table = (out / "report-paper" / "ranking.tex").read_text()
    assert r"random start & vit4 $\times$0.125 & 16 px" in table
    assert "random-mae" not in table


def advised(compared, best, monkeypatch, methods=("rotation",)):
    """The results if the row `best` is always right and the others never, and the advised call."""
    out, options, _ = compared

    def score(candidates, run, splits, start=None):
        is_right = best == (run if start is None else "random")
        return Score(1.0, [((s.test.labels + (not is_right)) % 3).tolist() for s in splits])

    monkeypatch.setattr(Candidates, "score", score)
    results = compare(options["data"], out, methods=list(methods), **options["others"])
    calls = []
    for name in ("train", "transfer"):
        monkeypatch.setattr(
            f"ssl_trainers.cli.{name}.{name}", lambda **given: calls.append(given) or sys.exit()
        )
    with pytest.raises(SystemExit):
        main(shlex.split(results["command"])[1:])
    assert results["ranking"][0]["method"] == best
    return results, calls[0]


@pytest.fixture
def again(compared, unlabelled, tmp_path):
    out, options, results = compared
    copy = shutil.copytree(out, tmp_path / "a copy")
    return copy, {"data": unlabelled, "others": options}, results


def test_a_method_that_leads_is_to_be_trained_ten_times_as_long(again, monkeypatch):
    results, given = advised(again, "rotation", monkeypatch)
    assert (given["method"], given["minutes"], given["width"]) == ("rotation", "0.02", "0.125")
    assert (results["winner"], given["out"]) == ("rotation", str(again[0] / "rotation-longer"))


def test_given_weights_that_lead_win_and_are_advised(again, pretrained, data, monkeypatch):
    results, given = advised(again, str(pretrained), monkeypatch, ["rotation", str(pretrained)])
    assert results["winner"] == given["run"] == str(pretrained)
    assert (given["data"], given["val_data"]) == (str(data / "train"), str(data / "val"))
    assert results["ranking"][1]["against_winner"]["method"] == str(pretrained)


def test_the_advice_says_when_a_reference_leads(again, data, monkeypatch):
    results, given = advised(again, "supervised", monkeypatch)
    assert (given["method"], given["data"]) == ("supervised", str(data / "train"))
    assert "the labels alone ranks first" in results["advice"]
    results, given = advised(again, "random", monkeypatch)
    assert results["advice"].startswith("The untrained network did best")


def test_repeating_it_trains_nothing_and_other_terms_are_refused(
    compared, unlabelled, data, messages
):
    out, options, results = compared
    assert compare(unlabelled, out, methods=["rotation", Broken, "mae"], **options) == results
    assert "Training rotation" not in messages.text
    assert "Scoring" not in messages.text
    with pytest.raises(UserError, match="differs in --minutes"):
        compare(unlabelled, out, **options | {"minutes": 1})
    with pytest.raises(UserError, match="differs in the labelled sets"):
        compare(unlabelled, out, **options | {"val_data": data / "train"})


def test_without_labels_it_ranks_by_rank_says_so_and_resumes(
    unlabelled, tmp_path, capsys, messages
):
    methods = ["rotation", Stopped]
    with pytest.raises(Interrupted):
        compare(unlabelled, tmp_path, methods=methods, **TINY)
    Stopped.stops = False
    flags = ["--minutes", "0.002", "--width", "0.125", "--monitor-images", "0"]
    names = ["rotation", f"{__name__}.Stopped"]
    assert (
        main(
            [
                "compare",
                "--data",
                str(unlabelled),
                "--out",
                str(tmp_path),
                *flags,
                "--methods",
                *names,
            ]
        )
        == 0
    )
    assert messages.text.count("Training rotation") == 1
    ranking = json.loads((tmp_path / "results.json").read_text())["ranking"]
    assert {entry["method"]: entry["accuracy"] for entry in ranking} == dict.fromkeys(
        [*names, "random"]
    )
    ranks = [entry["effective_rank"] for entry in ranking]
    assert ranks == sorted(ranks, reverse=True)
    printed = capsys.readouterr().out
    assert "weak evidence" in printed
    assert printed.splitlines()[-1].startswith("ssl-trainers train ")


@pytest.mark.slow
def test_a_lone_labelled_set_is_cross_validated(unlabelled, tmp_path):
    images, labels = stripes(6, seed=5)
    np.savez(tmp_path / "few.npz", images=images, labels=labels)
    options = TINY | {"monitor_images": 0, "mode": "knn", "val_data": tmp_path / "few.npz"}
    results = compare(unlabelled, tmp_path / "out", methods=["rotation"], **options)
    assert "from 3 labels, tested on 6 images by cross-validation" in results["protocol"]
    (supervised,) = (entry for entry in results["ranking"] if entry["method"] == "supervised")
    assert [RunFolder(tmp_path / "out" / run).read().data.count for run in supervised["runs"]] == [
        3,
        3,
    ]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"methods": ["simlcr"]}, "Unknown method 'simlcr'"),
        ({"methods": ["supervised"]}, "nothing to compare"),
        ({"methods": ["simclr", "video-speed"]}, "mixes methods"),
        ({"model": "resnet"}, "--model takes one of"),
        ({"val_data": "nowhere"}, "nowhere"),
        ({"steps": 5}, "Unknown setting 'steps'"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(unlabelled, tmp_path, options, complaint):
    with pytest.raises(UserError, match=complaint):
        compare(unlabelled, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_other_peoples_folders_and_total_failure_are_errors(unlabelled, data, tmp_path):
    with pytest.raises(UserError, match="holds train, val"):
        compare(unlabelled, data)
    with pytest.raises(UserError, match="Every method failed"):
        compare(unlabelled, tmp_path, methods=[Broken])


def test_a_report_on_plain_runs_even_one_that_is_being_written(data, pretrained, tmp_path):
    probed = tmp_path / "$x^$ <i>_probed"
    results = train(
        "rotation",
        data / "train",
        probed,
        val_data=data / "val",
        steps=2,
        width=0.125,
        monitor_images=48,
    )
    live = shutil.copytree(pretrained, tmp_path / "live")
    (live / "results.json").unlink()
    with (live / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 5, "lo')
    assert main(["report", str(live), str(probed), "--out", str(tmp_path / "page.html")]) == 0
    page = Page(tmp_path / "page.html")
    assert page.text.index(probed.name) < page.text.index("live")
    assert f"{results['probe/knn_accuracy']:.3f}" in page.text
    assert "Accuracy against labels" in page.pictures
    assert {"features-tsne", "features-components"} <= set(page.pictures)
    assert "i" not in page.tags


def test_a_report_does_without_data_that_is_gone(pretrained, data, tmp_path, messages):
    config = shutil.copytree(pretrained, tmp_path / "run") / "config.yaml"
    config.write_text(config.read_text().replace(str(data), str(tmp_path / "gone")))
    assert (
        "features-components" not in Page(write_report(config.parent, tmp_path / "a.html")).pictures
    )
    assert "has no pictures of the features" in messages.text


def test_the_components_tell_regions_apart():
    regions = np.arange(4) // 2 + np.zeros((2, 4, 1), int)  # left and right
    maps = np.eye(8)[regions] + np.random.default_rng(0).normal(0, 0.01, (2, 4, 4, 8))
    red = components_beside(np.zeros((2, 8, 8, 3), np.uint8), maps)[120:-4, :, 0].astype(int)
    assert np.abs(red[:, 20] - red[:, 140]).max() < 20
    assert np.abs(red[:, 20] - red[:, 90]).min() > 200


def test_a_report_names_what_it_cannot_use(pretrained, data, tmp_path):
    with pytest.raises(UserError, match="holds no results"):
        write_report([pretrained, data], tmp_path / "page.html")
    with pytest.raises(UserError, match=r"End its name in \.html"):
        write_report(pretrained, pretrained / "config.yaml")
