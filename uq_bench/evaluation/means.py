"""Means over corruption types, and ImageNet-C's mean corruption error (mCE)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from uq_bench.records.run import MetricRecord
from uq_bench.records.splits import format_mean_name, format_split_name

ALEXNET_ERROR = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
}


def compute_corruption_means(
    results: Sequence[MetricRecord], family: str, kinds: Sequence[str]
) -> Iterator[MetricRecord]:
    """Yield each metric's mean over the corruption types `kinds`, per severity and over all severities.

    If `results` covers only some of `kinds`, the split name has their count. A single type yields nothing.
    """
    names = {format_split_name(family, kind): kind for kind in kinds}
    covered = [result for result in results if result.split in names]
    kind_count = len({result.split for result in covered})
    name = format_mean_name(family, kind_count, len(kinds))
    if kind_count < 2:
        return
    groups: dict[tuple[float | None, str], list[MetricRecord]] = defaultdict(list)
    for result in covered:
        for severity in dict.fromkeys((result.severity, None)):
            groups[severity, result.metric].append(result)
    for (severity, metric), group in groups.items():
        yield MetricRecord(
            name, severity, metric, fmean(row.value for row in group), sum(row.n for row in group)
        )

    accuracies = groups[None, "accuracy"]
    # `ALEXNET_ERROR` holds means over all five severities.
    if family == "imagenet-c" and len(accuracies) == 5 * kind_count:
        errors = [(1 - row.value) / ALEXNET_ERROR[names[row.split]] for row in accuracies]
        yield MetricRecord(name, None, "mce", fmean(errors), sum(row.n for row in accuracies))
