import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, Subset

import uq_bench
from uq_bench import UserError
from uq_bench.api.overlap import compute_image_digests


def copy_images(loader, count):
    """Return a loader of copies of the last `count` images."""
    return [tuple(tensor[-count:].clone() for tensor in loader.dataset.tensors)]


@pytest.mark.parametrize("method", ["temperature", "llla"])
def test_one_loader_as_train_and_val_is_rejected(model, data, method):
    with pytest.raises(UserError, match="train and val are the same images"):
        uq_bench.fit(method, model, data.train, data.train)


@pytest.mark.parametrize("method", ["temperature", "llla", ("kfla", {"link": "probit"})])
@pytest.mark.parametrize(
    ("role", "source"),
    [
        ("val", "train"),
        ("calibration", "train"),
        ("calibration", "val"),
        ("test", "train"),
        ("test", "val"),
        ("test", "calibration"),
    ],
)
def test_copied_images_are_rejected(model, data, method, role, source):
    loaders = {name: getattr(data, name) for name in ("train", "val", "calibration", "test")}
    loaders[role] = [*loaders[role], *copy_images(loaders[source], 30)]
    with pytest.raises(UserError, match=rf"30 of the \d+ images in {role} are also in {source}"):
        uq_bench.compare([method], model, **loaders, conformal="lac")


def test_evaluate_rejects_fitted_images_before_and_after_saving(model, data, tmp_path):
    predictor = uq_bench.fit("temperature", model, **data.fitting)
    predictor.save(tmp_path)
    for candidate in (predictor, uq_bench.load(tmp_path, model)):
        with pytest.raises(UserError, match="20 of the 20 images in test are also in train"):
            uq_bench.evaluate(candidate, DataLoader(Subset(data.train.dataset, range(20)), 7, shuffle=True))
        with pytest.raises(UserError, match="shifted/copy are also in val"):
            uq_bench.evaluate(candidate, data.test, shifted={"copy": data.val})
        with pytest.raises(UserError, match="ood/copy are also in test"):
            uq_bench.evaluate(candidate, data.test, ood={"copy": data.test})


@pytest.mark.parametrize("wrap", [list, iter])
def test_a_few_duplicates_are_excluded(model, data, caplog, wrap):
    methods = ["temperature", ("kfla", {"link": "probit", "fisher": "exact"})]
    expected = uq_bench.compare(methods, model, **data.fitting, test=data.test)
    val = [*copy_images(data.train, 3), *data.val]
    test = [*data.test, *copy_images(data.train, 1), *copy_images(data.val, 2)]
    actual = uq_bench.compare(methods, model, train=wrap(data.train), val=wrap(val), test=wrap(test))
    pd.testing.assert_frame_equal(actual, expected)
    assert caplog.text.count("3 of the 73 images in val are also in train, and are excluded") == 1
    assert "3 of the 53 images in test are also in train or val" in caplog.text


def test_a_val_loader_that_no_method_reads_may_be_the_test_loader(model, data):
    assert set(uq_bench.compare(["vanilla"], model, val=data.test, test=data.test).n) == {50}


def test_detection_reads_each_loader_once(model, data):
    class CountingLoader(list):
        pass_count = 0

        def __iter__(self):
            self.pass_count += 1
            return super().__iter__()

    loaders = {name: CountingLoader(getattr(data, name)) for name in ("train", "val", "calibration", "test")}
    uq_bench.compare(["vanilla", "temperature", "llla"], model, **loaders, conformal="lac")
    assert [loader.pass_count for loader in loaders.values()] == [1] * 4


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float64])
def test_digests_depend_only_on_each_images_values(dtype):
    images = torch.arange(96).view(4, 2, 3, 4).to(dtype)
    digests = compute_image_digests(images).tolist()
    assert len(set(digests)) == 4
    assert compute_image_digests(images.to(memory_format=torch.channels_last)[1::2]).tolist() == digests[1::2]
