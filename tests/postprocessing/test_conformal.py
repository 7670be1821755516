import numpy as np
import pytest
import torch
from torch import nn

import uq_bench
from uq_bench.config.sweep import SweepSpec
from uq_bench.pipeline.context import RunContext
from uq_bench.postprocessing.conformal import Conformal

RULES = ["lac", "aps", "raps"]


def create_conformal(coverage=0.9, **options):
    return Conformal(**{"names": RULES, "coverage": coverage, "penalty": 0.1, "free_classes": 1} | options)


def create_identity_head(classes):
    head = nn.Linear(classes, classes, bias=False)
    nn.init.eye_(head.weight)
    return head


def compute_mean_coverage(logits, labels, size, coverage, repeats):
    """Over random splits into `size` calibration images and the rest."""
    generator, head, covered = torch.Generator().manual_seed(0), create_identity_head(logits.shape[1]), []
    for _ in range(repeats):
        calibration_rows, test_rows = torch.randperm(len(labels), generator=generator).tensor_split([size])
        conformal = {"names": RULES, "coverage": coverage}
        predictor = uq_bench.fit(
            "vanilla",
            head,
            calibration=[(logits[calibration_rows], labels[calibration_rows])],
            conformal=conformal,
        )
        sets = predictor(logits[test_rows]).sets
        covered.append([sets[name].gather(1, labels[test_rows, None]).double().mean() for name in RULES])
    return np.mean(covered, axis=0)


@pytest.mark.parametrize(
    ("count", "coverage", "rank"), [(9, 0.9, 9), (99, 0.9, 90), (100, 0.9, 91), (24, 0.56, 14)]
)
def test_the_threshold_has_the_finite_sample_rank(count, coverage, rank):
    assert create_conformal(coverage).compute_rank(count) == rank


def test_each_rule_on_a_worked_example():
    conformal = create_conformal()
    conformal.keep({"lac": -np.log(0.1), "aps": 0.951, "raps": 0.951})
    probs = torch.tensor([[0.15, 0.049, 0.5, 0.301]], dtype=torch.float64)
    sets = {name: mask[0].tolist() for name, mask in conformal(probs.log()).items()}
    assert sets["lac"] == sets["aps"] == [True, False, True, True]
    assert sets["raps"] == [False, False, True, True]  # the third class starts at 0.801 + 2 × 0.1


@pytest.mark.parametrize(("classes", "sharpness"), [(5, 1), (2, 1), (5, 30)])
def test_coverage_is_nominal_even_for_an_overconfident_model(classes, sharpness):
    torch.manual_seed(0)
    logits = 3 * torch.randn(600, classes)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert compute_mean_coverage(sharpness * logits, labels, 199, 0.8, 60) == pytest.approx(
        [0.8] * 3, abs=0.015
    )


def test_sets_are_invariant_to_batching():
    torch.manual_seed(0)
    logits = torch.randn(200, 4)
    predictor = uq_bench.fit(
        "vanilla", create_identity_head(4), calibration=[(logits, logits.argmax(1))], conformal="aps"
    )
    assert torch.equal(predictor(logits).sets["aps"][7:20], predictor(logits[7:20]).sets["aps"])


def test_sweep_calibration_split_is_disjoint_from_other_splits(cli):
    [run] = cli("method=temperature", "conformal.names=[lac,aps]", "suite.rotations=[90]")
    sizes = {(split.name, split.n) for split in run.learned_from}
    assert {("val", 68), ("calibration", 67)} < sizes
    values = cli.read_results().set_index(["split", "metric"]).value
    assert 0.8 < values["test", "coverage/lac"] < 0.99 and values["rotated", "coverage/lac"] < 0.5
    assert values["ood/noise", "set_size/aps"] > values["test", "set_size/aps"]

    data = RunContext(SweepSpec(cli.build_arguments()).run_specs[0]).data
    splits = [*data.get_validation_splits(conformal=True), data.task.train, data.task.test]
    assert sorted(np.concatenate([split.rows for split in splits])) == list(range(1797))

    [rerun] = cli("method=temperature", "conformal.names=[lac,aps]", "conformal.coverage=0.5")
    assert {cost.stage for cost in rerun.costs if not cost.reused} == {"conformal", "predictions"}
    assert 0.3 < cli.read_results().set_index(["split", "metric"]).value["test", "coverage/lac"] < 0.7


def test_too_few_calibration_images_raise_before_training(get_error_message):
    assert "99 or more calibration images, not 67" in get_error_message(
        "conformal.names=lac", "conformal.coverage=0.99"
    )


def test_class_conditional_thresholds_cover_a_rare_class():
    torch.manual_seed(0)
    logits = 2 * torch.randn(40_000, 3) + torch.tensor([0, 0, -6])
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    calibration, test = (logits[:30_000], labels[:30_000]), (logits[30_000:], labels[30_000:])
    coverages = {}
    for is_conditional in (False, True):
        conformal = {"names": RULES, "class_conditional": is_conditional}
        predictor = uq_bench.fit(
            "vanilla", create_identity_head(3), calibration=[calibration], conformal=conformal
        )
        coverages[is_conditional] = uq_bench.evaluate(predictor, [test]).set_index("metric").value
    assert coverages[False]["worst_class_coverage/lac"] < 0.6
    assert all(0.83 < coverages[True][f"worst_class_coverage/{rule}"] < 0.91 for rule in RULES)
    for label in range(3):
        scores = sorted(-calibration[0].log_softmax(1)[calibration[1] == label, label].numpy())
        expected = scores[-(-9 * (len(scores) + 1) // 10) - 1]
        assert predictor.conformal.fitted["lac"][label] == pytest.approx(expected, abs=1e-5)


def test_a_class_with_too_few_images_is_in_every_set(tmp_path):
    torch.manual_seed(0)
    labels, head = torch.tensor([0] * 9 + [1] * 8), create_identity_head(3)
    conformal = {"names": RULES, "class_conditional": True}
    calibration = [(torch.randn(17, 3), labels)]
    uq_bench.fit("vanilla", head, calibration=calibration, conformal=conformal, classes=["a", "b", "c"]).save(
        tmp_path
    )
    predictor = uq_bench.load(tmp_path, head)
    for mask in predictor(30 * torch.randn(50, 3)).sets.values():
        assert mask.all(0).tolist() == [False, True, True]
    [note] = predictor.notes()
    assert "needs 9 or more" in note and note.endswith("b (8), c (0).")


@pytest.mark.real_data
def test_coverage_on_cifar10(cli, real_data):
    weights = real_data / "cifar10-resnet20.safetensors"
    network = [
        f"backbone.weights={weights}",
        "backbone.mean=[0.485,0.456,0.406]",
        "backbone.std=[0.229,0.224,0.225]",
    ]
    cli("dataset=cifar10", f"paths.data={real_data}", "dataset.test_size=3000", "suite.ood=[]", *network)
    with np.load(cli.output_directory / "predictions.npz") as file:
        logits, labels = torch.tensor(file["0/log_probs"]), torch.tensor(file["0/label"]).long()
    assert compute_mean_coverage(logits, labels, 999, 0.95, 100) == pytest.approx([0.95] * 3, abs=0.003)
