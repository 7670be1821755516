"""The mean prediction over states that training collected: snapshot ensembles and SG-MCMC."""

from collections.abc import Iterator, Mapping
from functools import partial

from torch import Tensor
from torch.func import functional_call

from uq_bench.core.errors import UserError
from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.prediction import Prediction, from_samples
from uq_bench.methods.predictor import Predictor
from uq_bench.networks.inference import apply_in_chunks
from uq_bench.networks.state_vectors import VECTOR_NAMES, unflatten_state


class SnapshotEnsemble(Predictor):
    """p = 1/S Σ softmax f(x; θ_s), over the S states of all networks, with their BatchNorm statistics."""

    takes_members = logits_only = True
    training_state_keys: tuple[str, ...] = VECTOR_NAMES

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        for index, network in enumerate(self.networks):
            if missing := [key for key in self.training_state_keys if key not in network.training_state]:
                raise UserError(
                    f"{type(self).__name__} reads {', '.join(missing)} from the training state, but "
                    "method.training did not collect that."
                )
            states = self.compute_states(index, train)
            self.keep({f"{name}{index}": states[name] for name in VECTOR_NAMES})

    def compute_states(self, network_index: int, train: Batches | None) -> Mapping[str, Tensor]:
        """Return the vectors of `flatten_state`, stacked with one row for each state."""
        return self.networks[network_index].training_state

    def predict(self, batch: Batch) -> Prediction:
        return from_samples(self._iterate_logits(batch.images))

    def notes(self) -> list[str]:
        count = sum(len(self.fitted[f"weights{index}"]) for index in range(len(self.networks)))
        return [f"Weight samples averaged: {count}"]

    def _iterate_logits(self, images: Tensor) -> Iterator[Tensor]:
        for index, network in enumerate(self.networks):
            for vectors in zip(*(self.fitted[f"{name}{index}"] for name in VECTOR_NAMES), strict=True):
                state = unflatten_state(network, dict(zip(VECTOR_NAMES, vectors, strict=True)))
                logits = apply_in_chunks(partial(functional_call, network, state), images)
                yield from logits.unbind(1) if logits.ndim == 3 else [logits]
