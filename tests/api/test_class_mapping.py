import pytest
import torch
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, TensorDataset

import uq_bench
from uq_bench import UserError

NAMES = ["ant", "bee", "cat", "dog"]


class Wrapper(Dataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]


@pytest.fixture
def model():
    """Classifies every image of `create_dataset` correctly."""
    torch.manual_seed(0)
    model = nn.Linear(4, 4, bias=False)
    nn.init.eye_(model.weight)
    return model


def create_dataset(model_indices, names=NAMES):
    """Number the classes consecutively, as `ImageFolder` does for the directories that exist."""
    labels = torch.arange(12) % len(model_indices)
    dataset = TensorDataset(2 * torch.eye(4)[model_indices][labels] + torch.rand(12, 4), labels)
    dataset.class_to_idx = {names[index]: label for label, index in enumerate(model_indices)}
    return dataset


def create_loader(model_indices, names=NAMES):
    return DataLoader(create_dataset(model_indices, names), 5)


def get_accuracies(table):
    return table.query("metric == 'accuracy'").value.tolist()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda dataset: DataLoader(dataset, 5),
        lambda dataset: iter(DataLoader(dataset, 5)),
        lambda dataset: DataLoader(Subset(Subset(dataset, range(11)), range(9)), 5, drop_last=True),
        lambda dataset: DataLoader(ConcatDataset([dataset, dataset]), 5),
    ],
)
def test_test_set_with_missing_class_is_aligned(model, wrap):
    table = uq_bench.compare(
        ["temperature"],
        model,
        val=create_loader([0, 1, 2, 3]),
        test=wrap(create_dataset([0, 2, 3])),
        shifted={"reordered": create_loader([3, 1, 0, 2])},
    )
    assert get_accuracies(table) == [1, 1]


def test_val_is_aligned_with_a_complete_test_set(model):
    table = uq_bench.compare(
        ["temperature"], model, val=create_loader([1, 3]), test=create_loader([0, 1, 2, 3])
    )
    nll = table.query("metric == 'nll'").value.item()
    assert get_accuracies(table) == [1] and nll < 0.5


@pytest.mark.parametrize("classes", [None, NAMES, ["ant", "Bee", "cat", "a dog"]])
def test_evaluate_aligns_with_the_classes_saved_at_fit(model, classes, tmp_path):
    uq_bench.fit("vanilla", model, val=create_loader([0, 1, 2, 3]), classes=classes).save(tmp_path)
    predictor = uq_bench.load(tmp_path, model)
    assert predictor.classes == (classes or NAMES)
    assert get_accuracies(uq_bench.evaluate(predictor, create_loader([1, 3]))) == [1]
    with pytest.raises(UserError, match="class elk, which is not among"):
        uq_bench.evaluate(predictor, create_loader([0, 1, 2, 3], [*NAMES[:3], "elk"]))


@pytest.mark.parametrize("model_indices", [[0, 2, 3], [3, 2, 1, 0]])
def test_classes_sets_logit_order(model, model_indices):
    table = uq_bench.compare(["vanilla"], model, test=create_loader(model_indices), classes=NAMES)
    assert get_accuracies(table) == [1]


def test_directories_named_by_class_index_are_aligned(model):
    assert get_accuracies(uq_bench.compare(["vanilla"], model, test=create_loader([0, 3], "0123"))) == [1]


def test_a_model_may_have_more_logits_than_train_has_classes(model):
    table = uq_bench.compare(["vanilla"], model, train=create_loader([0, 1, 2]), test=create_loader([0, 2]))
    assert get_accuracies(table) == [1]


def test_a_target_transform_overrides_class_to_idx(model):
    dataset = create_dataset([0, 1, 2, 3])
    dataset.class_to_idx, dataset.target_transform = {"other": 0}, int
    table = uq_bench.compare(["vanilla"], model, test=DataLoader(dataset, 5), classes=NAMES)
    assert get_accuracies(table) == [1]


@pytest.mark.parametrize(
    ("create_test_set", "classes", "message"),
    [
        (lambda: create_dataset([0, 2, 3]), None, "has 3 classes .* classes="),
        (lambda: Wrapper(create_dataset([0, 2, 3])), NAMES, "Give the wrapper a class_to_idx"),
        (lambda: create_dataset([0, 1]) + create_dataset([2, 3]), NAMES, "class_to_idx differ"),
        (lambda: create_dataset([0, 1, 2, 3]) + create_dataset([0, 3]), NAMES, "class_to_idx differ"),
    ],
)
def test_ambiguous_mappings_are_rejected(model, create_test_set, classes, message):
    with pytest.raises(UserError, match=message):
        uq_bench.compare(["vanilla"], model, test=DataLoader(create_test_set(), 5), classes=classes)
