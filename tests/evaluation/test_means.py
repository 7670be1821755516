import pytest

from uq_bench.evaluation.means import ALEXNET_ERROR, compute_corruption_means
from uq_bench.records.run import MetricRecord

KINDS = list(ALEXNET_ERROR)


def compute_means(results, family, kinds=KINDS):
    return {row[:3]: row[3:] for row in compute_corruption_means(results, family, kinds)}


def create_accuracies(family, error, kinds=KINDS, severities=range(1, 6)):
    return [
        MetricRecord(f"{family}/{kind}", severity, "accuracy", 1 - error(kind, severity), 10)
        for kind in kinds
        for severity in severities
    ]


def test_means_at_each_severity_and_over_all():
    values = {("fog", 1): 0.75, ("fog", 5): 0.25, ("snow", 1): 0.25, ("snow", 5): 0.0}
    results = [
        MetricRecord(f"corrupted/{kind}", severity, "ece", value, 10)
        for (kind, severity), value in values.items()
    ]
    results += [MetricRecord("test", None, "ece", 1, 10), MetricRecord("cifar10-c/fog", 1, "ece", 1, 10)]
    assert compute_means(results, "corrupted", ["fog", "snow"]) == {
        ("corrupted/mean", 1, "ece"): (0.5, 20),
        ("corrupted/mean", 5, "ece"): (0.125, 20),
        ("corrupted/mean", None, "ece"): (0.3125, 40),
    }


@pytest.mark.parametrize(("count", "names"), [(0, set()), (1, set()), (3, {"c/mean_of_3"}), (15, {"c/mean"})])
def test_partial_mean_has_the_corruption_count_in_its_name(count, names):
    assert {
        split for split, _, _ in compute_means(create_accuracies("c", lambda *_: 0.5, KINDS[:count]), "c")
    } == names


def test_alexnet_has_an_mce_of_one():
    results = create_accuracies(
        "imagenet-c", lambda kind, severity: ALEXNET_ERROR[kind] + 0.02 * (severity - 3)
    )
    assert compute_means(results, "imagenet-c")["imagenet-c/mean", None, "mce"] == pytest.approx((1, 750))


def test_each_kind_is_divided_by_alexnets_error_before_the_mean():
    errors = {"brightness": 0.2, "impulse_noise": 0.6}
    actual = compute_means(
        create_accuracies("imagenet-c", lambda kind, _: errors[kind], errors), "imagenet-c"
    )
    assert actual["imagenet-c/mean_of_2", None, "mce"][0] == pytest.approx(
        (0.2 / 0.564592 + 0.6 / 0.92264) / 2
    )


@pytest.mark.parametrize(("family", "severities"), [("imagenet-c", [1, 3, 5]), ("cifar10-c", range(1, 6))])
def test_mce_needs_imagenet_c_at_all_five_severities(family, severities):
    actual = compute_means(create_accuracies(family, lambda *_: 0.5, severities=severities), family)
    assert {metric for _, _, metric in actual} == {"accuracy"}
