"""Every calibrator and OOD score on three splits, through `uq_bench.compare`."""

from benchmarks.inputs import CHECK_SIZE, create_loader, load_evaluation_splits, load_trained_model
from benchmarks.passes import count_passes
from benchmarks.rows import SHARED_SCORES
from benchmarks.trial import Answer, Trial
from uq_bench import compare
from uq_bench.core.groups import list_group_options


def time_postprocessing(trial: Trial, **counts: int) -> Answer:
    model, splits = load_trained_model(trial), load_evaluation_splits(trial, **counts)
    train, val, test, ood, shifted = (create_loader(*split, 256) for split in splits)
    calibrators, scores = list_group_options("calibrator"), list_group_options("score")
    compare(["vanilla"], model, test=[[tensor[:CHECK_SIZE] for tensor in splits[0]]])
    with count_passes() as passes, trial.measure_time():
        table = compare(
            ["vanilla"],
            model,
            train=train,
            val=val,
            test=test,
            ood={"cifar100": ood},
            shifted={"noise": shifted},
            calibrator=[*calibrators],
            scores=[*scores],
        )
    values = table.set_index(["variant", "split", "metric"]).value.to_dict()
    return {
        "AUROC": [values["", "ood/cifar100", f"auroc/{name}"] for name in SHARED_SCORES],
        "NLL after temperature": values["calibrator=temperature", "test", "nll"],
        "backbone passes an image": passes.count / sum(counts.values()),
    }
