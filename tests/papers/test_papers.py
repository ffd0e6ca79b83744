import numpy as np
import pytest
import pywt
from skimage import data

from tests.archives import make_archive, run_command, save
from texstore.descriptors.bands import Quantiser
from texstore.papers.busch import measure_psnr, rebuild_busch
from texstore.papers.greve import PUBLISHED, PUBLISHED_FEATURE, rebuild_greve
from texstore.pipeline.runner import running


@pytest.mark.parametrize("depth", [1, 4])
@pytest.mark.parametrize("delta", [None, 1e-3])
def test_psnr_is_that_of_the_inverse_transform(depth, delta):
    plate, quantiser = data.gravel()[:128, :128], Quantiser(False, delta, steps=8)
    approximation, *details = pywt.wavedec2(plate.astype(float), "haar", level=depth)
    rounded = [
        [np.sign(band) * quantiser.magnitude(quantiser.level(abs(band))) for band in bands]
        for bands in details
    ]
    error = np.sqrt(np.mean((pywt.waverec2([approximation, *rounded], "haar") - plate) ** 2))
    assert measure_psnr(plate, depth, [quantiser])[0] == pytest.approx(20 * np.log10(255 / error))


def test_busch_on_three_textures(tmp_path, scheduler):
    for number, plate in enumerate((data.brick(), data.grass(), data.gravel())):
        save(plate[:195, :128], tmp_path / "brodatz" / f"D{number}.gif")
    with running(scheduler=scheduler):
        report = rebuild_busch(tmp_path, figure=tmp_path / "psnr.svg")
    assert (report.plates, report.tiles, len(report.rows)) == (3, 18, 5)
    assert report.rows[2].error == 0 and any(line.startswith("wlc1") for line in report.summary())
    assert all(max(curve.psnr) > curve.uniform for curve in report.curves)
    assert "<svg" in (tmp_path / "psnr.svg").read_text()


def test_greve_on_a_few_beaches(tmp_path, scheduler):
    for split, seeds in (("train", range(5)), ("val", [8, 9])):
        make_archive(
            tmp_path / split / "images", seeds, masks=tmp_path / split / "masks", width=96, height=256
        )
    (tmp_path / "train" / "classes.txt").rename(tmp_path / "classes.txt")
    with running(scheduler=scheduler):
        report = rebuild_greve(tmp_path)
    assert (report.trained_on, report.regions, len(report.rows)) == (5, 6, 50)
    assert sum(row.published_task_rate is not None for row in report.rows) == 26
    rows = {(row.space, row.grid, row.representative, row.affiliation): row for row in report.rows}
    best = rows["ycbcr", 8, "mean", "sum"]
    assert (best.task_rate[0], best.published_task_rate[0]) == (100, 36.45)
    assert str(best) in report.summary()


def test_the_published_rates_agree_with_the_papers_counts():
    for case, rates in PUBLISHED_FEATURE.items():
        np.testing.assert_allclose(np.array(rates) * 2521 / 2960, PUBLISHED[case], atol=0.015)


@pytest.mark.parametrize("paper", ["greve", "busch"])
def test_a_folder_without_the_data_is_explained(paper, tmp_path):
    assert "neither this folder nor" in run_command("paper", paper, tmp_path, status=1).stderr
