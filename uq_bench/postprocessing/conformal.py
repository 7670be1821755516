"""Split conformal prediction: sets of classes that contain the label with a chosen probability.

A class is in the set if its score is at most the ⌈(n + 1) · coverage⌉-th smallest score of the labels
of n calibration images. With u uniform in [0, 1), the scores are

    lac    −log p_c                                          (Sadinle et al., 2019)
    aps    the probability of more probable classes + u · p_c (Romano et al., 2020)
    raps   aps + penalty · max(0, rank_c − free_classes)      (Angelopoulos et al., 2021)

Class-conditional sets have one threshold for each class, from the calibration images of that class
(Vovk, 2012).
"""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.methods.batch import Batch
from uq_bench.methods.fittable import Fittable
from uq_bench.methods.prediction import Prediction
from uq_bench.networks.attack import compute_top_log_odds

LOG_ODDS_SCALE = 100


class Conformal(Fittable):
    """Maps N × K log-probabilities to an N × K boolean membership mask for each rule.

    Args:
        names: The rules, from `lac`, `aps` and `raps`.
        coverage: The nominal probability that a set contains the label.
        penalty: The `raps` penalty for each rank above `free_classes`.
        class_conditional: Whether the coverage holds for each class, and not only on average.
        classes: The K class names, for `notes`.
    """

    def __init__(
        self,
        *,
        names: Sequence[str],
        coverage: float,
        penalty: float,
        free_classes: int,
        class_conditional: bool = False,
        classes: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.names, self.coverage, self.penalty, self.free_classes = names, coverage, penalty, free_classes
        self.class_conditional, self.classes = class_conditional, classes
        self.min_count = math.ceil(round(coverage / (1 - coverage), 6))

    def fit(self, calibration: Iterable[tuple[Prediction, Batch]]) -> None:
        """Fit each rule's threshold. The predictor must not have been tuned on `calibration`."""
        parts = [
            (self._score_labels(prediction.log_probs, batch.labels), batch.labels)
            for prediction, batch in calibration
        ]
        scores, labels = (torch.cat(column) for column in zip(*parts, strict=True))
        if scores.isnan().any():
            raise UserError(
                "The predictions for the calibration images contain NaN. Check the model and its inputs."
            )
        thresholds = self._compute_thresholds(scores)
        if self.class_conditional:
            counts = labels.bincount(minlength=len(self.classes))
            groups, infinite = (
                scores[labels.argsort()].split(counts.tolist()),
                torch.full_like(thresholds, math.inf),
            )
            thresholds = torch.stack(
                [
                    self._compute_thresholds(group) if len(group) >= self.min_count else infinite
                    for group in groups
                ],
                dim=1,
            )
            self.keep({"class_counts": counts})
        self.keep(dict(zip(self.names, thresholds, strict=True)))

    def compute_rank(self, count: int) -> int:
        """Return the 1-based rank of the threshold among `count` calibration scores."""
        rank = math.ceil(round((count + 1) * self.coverage, 9))
        if rank > count:
            raise UserError(
                f"conformal.coverage={self.coverage} needs {self.min_count} or more calibration images, "
                f"not {count}. Lower it, or add images: a sweep uses half of dataset.val_size."
            )
        return rank

    def forward(self, log_probs: Tensor) -> dict[str, Tensor]:
        return {name: self._score_classes(name, log_probs) <= self.fitted[name] for name in self.names}

    def notes(self) -> list[str]:
        if "class_counts" not in self.fitted:
            return []
        counts = zip(self.classes, self.fitted["class_counts"].tolist(), strict=True)
        if not (rare_classes := [f"{name} ({count})" for name, count in counts if count < self.min_count]):
            return []
        return [
            f"conformal.class_conditional needs {self.min_count} or more calibration images of each class. "
            f"These have fewer, so they are in every set: {format_truncated_list(rare_classes)}."
        ]

    def _compute_thresholds(self, scores: Tensor) -> Tensor:
        """Return each rule's threshold from `scores`, of shape images × rules."""
        return scores.kthvalue(self.compute_rank(len(scores)), dim=0).values

    def _score_labels(self, log_probs: Tensor, labels: Tensor | None) -> Tensor:
        """Return the nonconformity scores of `labels`, as images × rules."""
        assert labels is not None
        scores = [self._score_classes(name, log_probs).gather(1, labels[:, None]) for name in self.names]
        return torch.cat(scores, dim=1)

    def _score_classes(self, name: str, log_probs: Tensor) -> Tensor:
        log_probs = log_probs.double()
        if name == "lac":
            return -log_probs
        # The guarantee holds for any u that is a fixed function of the image. The low-order digits of its
        # log-odds are pseudo-random and, unlike an RNG, give the same set in any batch and any process.
        uniform = (LOG_ODDS_SCALE * compute_top_log_odds(log_probs)).remainder(1).nan_to_num(0, 0, 0)[:, None]
        probs, order = log_probs.exp().sort(dim=-1, descending=True, stable=True)
        scores = probs.cumsum(-1) - (1 - uniform) * probs
        if name == "raps":
            ranks = torch.arange(1, probs.shape[1] + 1, device=probs.device)
            scores = scores + self.penalty * (ranks - self.free_classes).clamp(min=0)
        return scores.scatter(-1, order, scores)
