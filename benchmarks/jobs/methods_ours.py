"""Four methods on three splits, through `uq_bench.compare`."""

from benchmarks.inputs import (
    CHECK_SIZE,
    DROPOUT,
    DROPOUT_SAMPLES,
    create_loader,
    load_evaluation_splits,
    load_trained_model,
)
from benchmarks.passes import count_passes
from benchmarks.trial import Answer, Trial
from uq_bench import compare

METHODS: dict[str, dict[str, object]] = {
    "vanilla": {},
    "temperature": {},
    "llla": {"prior_precision": "marglik"},
    "ll_dropout": {"samples": DROPOUT_SAMPLES, "feature_dropout": DROPOUT},
}


def time_four_methods(trial: Trial, **counts: int) -> Answer:
    model, splits = load_trained_model(trial), load_evaluation_splits(trial, **counts)
    train, val, test, ood, shifted = (create_loader(*split, 256) for split in splits)
    compare(["vanilla"], model, test=[[tensor[:CHECK_SIZE] for tensor in splits[0]]])
    with count_passes() as passes, trial.measure_time():
        table = compare(
            [*METHODS.items()],
            model,
            train=train,
            val=val,
            test=test,
            ood={"cifar100": ood},
            shifted={"noise": shifted},
        )
    values = table.set_index(["split", "metric", "method"]).value.sort_index()
    return {
        "NLL": values["test", "nll"][list(METHODS)].tolist(),
        "AUROC": values["ood/cifar100", "auroc"][list(METHODS)].tolist(),
        "shifted accuracy": values["shifted/noise", "accuracy"][list(METHODS)].tolist(),
        "backbone passes an image": passes.count / sum(counts.values()),
    }
