import numpy as np
import pytest
import torch

from uq_bench.cli import main
from uq_bench.networks.heads.linear import LinearHead
from uq_bench.networks.heads.variational import FixedVarianceHead
from uq_bench.pipeline.geometry import compute_class_angles
from uq_bench.records.run import GEOMETRY_FILE


def test_angles_between_rows_of_weights():
    head = LinearHead(2, 3)
    head.weight.data = torch.tensor([[2.0, 0], [1, 1], [-3, 0]])
    assert compute_class_angles(head)["angles"] == pytest.approx([45, 180, 135])
    assert compute_class_angles(LinearHead(2, 2)) == {}


def test_orthogonal_class_means_are_at_right_angles():
    options = {"dimensions": None, "beta": None, "samples": 1, "radius": 8.0, "learn_radius": False}
    head = FixedVarianceHead(8, 4, sigma=1.0, class_means="orthogonal", **options)
    assert compute_class_angles(head)["angles"] == pytest.approx([90] * 6)


def test_confidence_map_predictions_match_point_labels(tmp_path):
    assert (
        main(["dataset=blobs", "recipe.epochs=5", f"paths.store={tmp_path}/s", f"hydra.run.dir={tmp_path}"])
        == 0
    )
    geometry = np.load(tmp_path / GEOMETRY_FILE)
    x, y = geometry["axes"][0].searchsorted(geometry["points"]).T
    assert np.mean(geometry["predicted"][0][y, x] == geometry["labels"]) > 0.9
    assert (tmp_path / "report/figures/blobs_mlp_map_near.pdf").exists()
