import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, TensorDataset

import uq_bench
from uq_bench import UserError
from uq_bench.api import batches, spool
from uq_bench.api.loaders import Loader


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def iterate_reused_buffer(dataset):
    images, labels = torch.empty(10, 3, 4, 4), torch.empty(10, dtype=torch.long)
    for batch in DataLoader(dataset, 10):
        yield images.copy_(batch[0]), labels.copy_(batch[1])


LOADER_FACTORIES = {
    "shuffled": lambda dataset: DataLoader(dataset, 16, shuffle=True),
    "drop_last": lambda dataset: DataLoader(dataset, 16, shuffle=True, drop_last=True),
    "sampler": lambda dataset: DataLoader(
        dataset, batch_sampler=BatchSampler(RandomSampler(dataset), 16, True)
    ),
    "no_len": lambda dataset: DataLoader(Stream(dataset), 16, drop_last=True),
    "one_shot": lambda dataset: iter(DataLoader(dataset, 7, shuffle=True)),
    "reused_buffer": iterate_reused_buffer,
    "one_batch": lambda dataset: [dataset.tensors],
    "numpy": lambda dataset: [(x.numpy(), y.numpy(), "more") for x, y in DataLoader(dataset, 16)],
    "float_labels": lambda dataset: [(x, y[:, None].float()) for x, y in DataLoader(dataset, 16)],
}
METHODS = ["temperature", "llla", ("kfla", {"fisher": "exact", "link": "probit"})]


@pytest.mark.parametrize("loader_type", LOADER_FACTORIES)
def test_all_loader_types_give_equal_results(model, data, loader_type, monkeypatch):
    plain = {name: getattr(data, name) for name in ("train", "val", "test")}
    expected = uq_bench.compare(METHODS, model, **plain, scores="mahalanobis", ood={"same": data.calibration})
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 1)
    monkeypatch.setattr(batches, "FEATURE_BATCH_SIZE", 40)
    loaders = {name: LOADER_FACTORIES[loader_type](loader.dataset) for name, loader in plain.items()}
    actual = uq_bench.compare(
        METHODS,
        model,
        **loaders,
        scores="mahalanobis",
        ood={"same": LOADER_FACTORIES[loader_type](data.calibration.dataset)},
    )
    assert actual.n.tolist() == expected.n.tolist() and set(actual.n) == {50, 60}
    assert_close(actual.value.to_numpy(copy=True), expected.value.to_numpy(copy=True), atol=1e-3, rtol=0)


def test_user_loader_keeps_drop_last(model, data):
    loader = LOADER_FACTORIES["drop_last"](data.test.dataset)
    assert set(uq_bench.evaluate(uq_bench.fit("vanilla", model), loader).n) == {50}
    assert [len(labels) for _, labels in loader] == [16] * 3


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_loader_with_started_persistent_workers_yields_last_batch():
    dataset = TensorDataset(torch.arange(5.0), torch.arange(5))
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = DataLoader(dataset, 2, drop_last=True, **options)
    assert len(list(loader)) == 2
    assert [labels.tolist() for _, labels in Loader("test", loader)] == [[0, 1], [2, 3], [4]]


def test_loader_subclass_keeps_its_transform_and_sampler():
    class ScalingLoader(DataLoader):
        def __init__(self, dataset, scale):
            super().__init__(dataset, 2, sampler=[4, 2, 1], drop_last=True)
            self.scale = scale

        def __iter__(self):
            return ((self.scale * images, labels) for images, labels in super().__iter__())

    loader = ScalingLoader(TensorDataset(torch.arange(5.0), torch.arange(5)), scale=10)
    assert [images.tolist() for images, _ in Loader("test", loader)] == [[40, 20], [10]]


def test_exhausted_loader_raises_user_error(model, data):
    single_pass_loader = DataLoader(Stream(iter(data.val.dataset)), 16)
    with pytest.raises(UserError, match=r"val yielded no images.*iter\(loader\)"):
        uq_bench.fit("dla", model, data.train, single_pass_loader, samples=2)


@pytest.mark.parametrize(
    ("create_loader", "message"),
    [
        (lambda x, y: torch.utils.data.TensorDataset(x, y), "Pass a DataLoader"),
        (lambda x, y: x, "Pass a DataLoader"),
        (lambda x, y: (x, y), "needs labels"),
        (lambda x, y: [], "yielded no images"),
        (lambda x, y: [{"image": x, "label": y}], "not a dict"),
        (lambda x, y: [(x, y + 1)], "the label 3, but the model's classes run from 0 to 2"),
        (lambda x, y: [(x, y - 1)], "the label -1"),
        (lambda x, y: [(x, torch.eye(3)[y])], "one-hot"),
        (lambda x, y: [(x, ["cat"] * len(y))], "must be integer class indices"),
        (lambda x, y: [(x * torch.nan, y)], "NaN"),
    ],
)
def test_invalid_loaders_raise_user_error(model, data, create_loader, message):
    with pytest.raises(UserError, match=message):
        uq_bench.fit("temperature", model, val=create_loader(data.images, data.labels))
