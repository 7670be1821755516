import torch
from torch.nn import functional as F
from torch.testing import assert_close

from uq_bench.training.objectives.objective import CombinedObjective, NetworkOutput, Objective


class AppendImages(Objective):
    def __init__(self, image_count, weight):
        self.image_count, self.weight = image_count, weight

    def transform_batch(self, images, targets, generator):
        return torch.cat([images, images[: self.image_count]]), targets

    def compute_loss(self, output, targets, context):
        return super().compute_loss(output, targets, context) + self.weight * output.unlabelled_logits.sum()


def test_plain_objective_appends_no_images(create_unlabelled):
    assert not len(create_unlabelled(Objective(), torch.rand(2, 3, 8, 6)))


def test_plain_loss_is_the_cross_entropy_with_soft_targets():
    logits, targets = torch.randn(5, 4), torch.randn(5, 4).softmax(1)
    loss = Objective().compute_loss(NetworkOutput(logits, logits, logits[:0]), targets, None)
    assert_close(loss, F.cross_entropy(logits, targets))


def test_combined_objective_counts_cross_entropy_once_and_splits_unlabelled_logits():
    objective = CombinedObjective([AppendImages(1, weight=2.0), AppendImages(3, weight=5.0)])
    images, targets = objective.transform_batch(torch.rand(4, 3, 8, 6), torch.eye(4), None)
    logits = torch.randn(len(images), 4)
    loss = objective.compute_loss(NetworkOutput(logits[:4], logits[:4], logits[4:]), targets, None)
    assert_close(loss, F.cross_entropy(logits[:4], targets) + 2 * logits[4].sum() + 5 * logits[5:].sum())
