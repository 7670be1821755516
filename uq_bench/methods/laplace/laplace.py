"""The base class of Laplace approximations (Kristiadi et al., 2020).

The weights θ get the posterior N(θ, (H + τI)⁻¹), and a `link` maps it to probabilities:

    probit   softmax of f_c / √(1 + π/8 · Var f_c), for the network linearised in θ
    mc       the mean softmax over samples of θ

The rules for τ that end in `_temperature` then divide the log-probabilities by a temperature T. So τ bounds
the confidence on far-OOD inputs, while T sets the calibration.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_bench.core.errors import UserError
from uq_bench.core.options import Literal, PositiveFloat, PositiveInt
from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.laplace.curvature import Curvature
from uq_bench.methods.laplace.search import PriorSearch
from uq_bench.methods.laplace.surrogate import LogitSurrogate
from uq_bench.methods.prediction import Prediction, from_logits, from_samples
from uq_bench.methods.predictor import Predictor
from uq_bench.methods.temperature import concatenate_pairs, describe_temperature, fit_temperature
from uq_bench.networks.heads.head import log_softmax
from uq_bench.networks.network import Network

MAX_NOISE_COUNT = 2000
NLL_TOLERANCE = 0.02
"""The relative increase in validation NLL over temperature scaling that `widest_temperature` accepts."""
MARGINAL_LIKELIHOOD_RULES = ("marglik", "marglik_temperature")
TUNED_NAMES = {"prior_precision", "temperature", "flawless"}
"""The entries of `fitted` that are not part of the curvature."""


class Laplace(Predictor):
    """A Gaussian posterior over the weights. Subclasses select the weights and approximate H.

    Args:
        prior_precision: τ, or the name of the rule that tunes it (see docs/methods.md).
        link: The approximation of the posterior predictive distribution.
        samples: The number of weight samples of the `mc` link.
    """

    needs_train = needs_linear_head = True
    search: PriorSearch

    def __init__(
        self,
        networks: Sequence[Network],
        seed: int,
        *,
        prior_precision: Literal["marglik_temperature", "widest_temperature", "val_nll", "val_ood", "marglik"]
        | PositiveFloat,
        link: Literal["probit", "mc"],
        samples: PositiveInt,
    ) -> None:
        super().__init__(networks, seed)
        if (output_layer := self.network.output_layer) is None:
            raise UserError("A Laplace approximation needs a method.head with a linear output layer.")
        self.head: nn.Linear = output_layer
        self.prior_precision, self.link, self.samples = prior_precision, link, samples
        self.needs_val = prior_precision in ("widest_temperature", "val_nll", "val_ood")
        self.accepts_val = prior_precision == "marglik_temperature"
        self._noise: list[list[Tensor]] = []
        self._offsets: dict[tuple[float, torch.device], list[list[Tensor]]] = {}

    @abstractmethod
    def fit_curvature(self, train: Batches | None) -> None:
        """Pass H to `keep`. H must not depend on `prior_precision` or `link`, so that it can be reused."""

    @abstractmethod
    def get_curvatures(self) -> Sequence[Curvature]: ...

    @abstractmethod
    def get_weights(self) -> list[Tensor]:
        """Return θ, the parameters that the posterior covers."""

    @abstractmethod
    def linearize(self, batch: Batch, taus: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits (images × logits) and their linearised variance (taus × images × logits)."""

    @abstractmethod
    def compute_perturbed_logits(self, batch: Batch, offsets: list[Tensor]) -> Tensor:
        """Return the logits at θ + `offsets`, which has one tensor for each of `get_curvatures`."""

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        self.fit_curvature(train)
        rule, max_count = self.prior_precision, self.search.max_image_count
        if not isinstance(rule, str):
            self.keep({"prior_precision": float(rule)})
        elif rule in MARGINAL_LIKELIHOOD_RULES:
            tau = self.search.minimize_loss(self._compute_negative_evidence)
            self.keep({"prior_precision": tau} | ({} if val is None else self._calibrate(val, tau)[0]))
        elif rule == "widest_temperature":
            assert val is not None
            self.keep(self._find_min_precision(val.sample_subset(max_count)))
        elif rule == "val_nll" and self.uses_surrogate:
            assert val is not None
            self.keep({"prior_precision": self._minimize_sampled_nll(val.sample_subset(max_count))})
        else:
            assert val is not None
            noise = val.create_noise_batches(max_count or MAX_NOISE_COUNT) if rule == "val_ood" else None
            tau = self.search.minimize_loss(
                partial(self._compute_val_losses, val.sample_subset(max_count), noise)
            )
            self.keep({"prior_precision": tau})

    def keep(self, values: Mapping[str, Any]) -> None:
        super().keep(values)
        if values.keys() - TUNED_NAMES:
            self._noise, self._offsets = [], {}

    def predict(self, batch: Batch) -> Prediction:
        [prediction] = self._predict_at(batch, self.fitted["prior_precision"][None])
        if "temperature" not in self.fitted:
            return prediction
        return from_logits(prediction.log_probs / self.fitted["temperature"], **prediction.scores)

    def notes(self) -> list[str]:
        tau = float(self.fitted["prior_precision"])
        bound = isinstance(self.prior_precision, str) and self.search.find_active_bound(tau)
        notes = [f"Prior precision {tau:.3g}" + (f", at the {bound} edge of its range" if bound else "")]
        return notes + ([describe_temperature(self.fitted)] if "temperature" in self.fitted else [])

    def get_curvature_tensors(self) -> dict[str, Tensor]:
        """Return the entries of `fitted` that `fit_curvature` added."""
        return {name: tensor for name, tensor in self.fitted.items() if name not in TUNED_NAMES}

    @property
    def uses_surrogate(self) -> bool:
        """Whether each weight sample costs a backbone pass, which `LogitSurrogate` can save."""
        return self.link == "mc" and not self.head_only

    def _find_min_precision(self, val: Iterable[Batch]) -> dict[str, float]:
        """Return the smallest acceptable τ, and its T.

        A τ is acceptable if its tempered NLL is within `NLL_TOLERANCE` of temperature scaling's. So is one
        that only removes overconfidence: its NLL is below the network's, and T ≥ 1.
        """
        logits, labels = concatenate_pairs((batch.logits, batch.labels) for batch in val)
        log_probs = log_softmax(logits.double())
        network_nll = F.nll_loss(log_probs, labels).item()
        max_nll = (1 + NLL_TOLERANCE) * _fit_tempered_nll(log_probs, labels)[1]
        if math.isnan(network_nll):
            raise UserError("The network's validation outputs are NaN. Check its weights and its inputs.")

        def is_acceptable(fitted: dict[str, float], nll: float) -> bool:
            return nll <= max_nll or (fitted["temperature"] >= 1 and nll < network_nll)

        def select_tau(search: PriorSearch, predict: Callable[[float], Tensor]) -> float:
            return search.find_min_tau(lambda tau: is_acceptable(*_fit_tempered_nll(predict(tau), labels)))

        if self.uses_surrogate:
            tau, log_probs = self._create_surrogate(val, logits).find_tau(self.search, select_tau)
            return {"prior_precision": tau} | fit_temperature(log_probs, labels)
        calibrate = cache(partial(self._calibrate, val))
        tau = self.search.find_min_tau(lambda tau: is_acceptable(*calibrate(tau)))
        return {"prior_precision": tau} | calibrate(tau)[0]

    def _minimize_sampled_nll(self, val: Iterable[Batch]) -> float:
        logits, labels = concatenate_pairs((batch.logits, batch.labels) for batch in val)

        def select_tau(search: PriorSearch, predict: Callable[[float], Tensor]) -> float:
            return search.minimize_loss(
                lambda taus: [F.nll_loss(predict(tau).double(), labels).item() for tau in taus]
            )

        return self._create_surrogate(val, logits).find_tau(self.search, select_tau)[0]

    def _create_surrogate(self, val: Iterable[Batch], network_logits: Tensor) -> LogitSurrogate:
        def sample_batch(batch: Batch, tau: float, indices: range) -> Tensor:
            samples = islice(self._sample_offsets(tau), indices.start, indices.stop)
            return torch.stack([self.compute_perturbed_logits(batch, offsets) for offsets in samples])

        def sample_logits(tau: float, indices: range) -> Tensor:
            return torch.cat([sample_batch(batch, tau, indices) for batch in val], dim=1)

        return LogitSurrogate(network_logits, sample_logits, self.samples)

    def _calibrate(self, val: Iterable[Batch], tau: float) -> tuple[dict[str, float], float]:
        taus = torch.tensor([tau])
        pairs = [(next(self._predict_at(batch, taus)).log_probs, batch.labels) for batch in val]
        return _fit_tempered_nll(*concatenate_pairs(pairs))

    def _predict_at(self, batch: Batch, taus: Tensor) -> Iterator[Prediction]:
        if self.link == "mc":
            compute_logits = partial(self.compute_perturbed_logits, batch)
            return (from_samples(map(compute_logits, self._sample_offsets(tau))) for tau in taus.tolist())
        logits, variances = self.linearize(batch, taus.to(self.head.weight))
        return (from_logits(logits * (1 + math.pi / 8 * variance).rsqrt()) for variance in variances)

    def _sample_offsets(self, tau: float) -> Iterator[list[Tensor]]:
        """Yield `samples` weight offsets, cached across batches and scaled from the same noise at every τ.

        All images share them, so the Monte Carlo error would not average out. Antithetic pairs reduce it.
        """
        prior, curvatures = self.head.weight.new_tensor(tau), self.get_curvatures()
        if not self._noise:
            generator = self.generator()
            self._noise = [
                [curvature.draw_noise(prior, generator) for curvature in curvatures]
                for _ in range(0, self.samples, 2)
            ]
        key = (prior.item(), prior.device)  # rounded to the weights' dtype, like `fitted["prior_precision"]`
        self._offsets = {key: (pairs := self._offsets.get(key, []))}
        for index, layer_noise in enumerate(self._noise):
            if index == len(pairs):
                layers = zip(curvatures, layer_noise, strict=True)
                pairs.append([curvature.scale_noise(noise.to(prior), prior) for curvature, noise in layers])
            yield pairs[index]
            if index < self.samples // 2:
                yield [-offset for offset in pairs[index]]

    def _compute_val_losses(
        self, val: Iterable[Batch], noise: Batches | None, taus: list[float]
    ) -> list[float]:
        losses = self._compute_cross_entropies(val, taus)
        if noise is not None:
            weight = 0.5 if self.head.out_features <= 2 else 0.25
            losses += weight * self._compute_cross_entropies(noise, taus)
        return losses.tolist()

    def _compute_cross_entropies(self, batches: Iterable[Batch], taus: list[float]) -> Tensor:
        """Return the mean cross-entropy at each τ, to the labels or, without labels, to uniform."""
        if self.link == "mc" and len(taus) > 1:  # one τ at a time, so that its weights are drawn once
            return torch.cat([self._compute_cross_entropies(batches, [tau]) for tau in taus])
        totals, count = torch.zeros(len(taus), dtype=torch.float64, device=self.network.device), 0
        for batch in batches:
            predictions = self._predict_at(batch, torch.tensor(taus, dtype=torch.float64))
            log_probs = torch.stack([prediction.log_probs for prediction in predictions], dim=-1).double()
            count += len(log_probs)
            if batch.labels is None:
                totals -= log_probs.mean(1).sum(0)
            else:
                totals -= log_probs[torch.arange(len(log_probs)), batch.labels].sum(0)
        return totals / count

    def _compute_negative_evidence(self, taus: list[float]) -> list[float]:
        """Return −2 log p(D | τ) up to a constant, for each τ: τ‖θ‖² + log det((H + τI) / τ)."""
        norm = sum(weight.double().square().sum() for weight in self.get_weights())
        curvatures, losses = self.get_curvatures(), []
        for tau in self.head.weight.new_tensor(taus):
            ratios = (curvature.compute_precision(tau).double() / tau for curvature in curvatures)
            losses.append(float(tau * norm + sum(ratio.log().sum() for ratio in ratios)))
        return losses


def _fit_tempered_nll(log_probs: Tensor, labels: Tensor) -> tuple[dict[str, float], float]:
    """Return the result of `fit_temperature`, and the NLL at that temperature."""
    fitted = fit_temperature(log_probs, labels)
    return fitted, F.cross_entropy(log_probs.double() / fitted["temperature"], labels).item()
