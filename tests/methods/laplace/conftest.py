"""Dense float64 references. Matrices index the parameters in PyTorch's order."""

import math

import pytest
import torch
from torch.func import functional_call, jacrev

from uq_bench.methods.batch import Batch
from uq_bench.methods.laplace.layers import Dense


class DenseReference:
    def create_logit_function(self, network, weights, images):
        """Return the logits as a function of the flattened `weights`, and that vector's current value."""
        names = {id(weight): name for name, weight in network.named_parameters()}

        def compute_logits(vector):
            parts = zip(weights, vector.split([weight.numel() for weight in weights]), strict=True)
            values = {names[id(weight)]: part.view(weight.shape) for weight, part in parts}
            return functional_call(network, values, images)

        return compute_logits, torch.cat([weight.detach().flatten() for weight in weights])

    def compute_jacobian(self, network, weights, images):
        """Return the Jacobian, as images × logits × parameters."""
        logits, vector = self.create_logit_function(network, weights, images)
        return jacrev(logits)(vector).detach()

    def compute_log_probs(self, logits):
        class_logits = torch.cat([torch.zeros_like(logits), logits], -1) if logits.shape[-1] == 1 else logits
        return class_logits.log_softmax(-1)

    def compute_logit_hessians(self, logits):
        """Return the Hessians of −log p(y) in the logits, which do not depend on the label y."""
        hessian = jacrev(jacrev(lambda row: -self.compute_log_probs(row)[0]))
        return torch.stack([hessian(row) for row in logits.detach()])

    def compute_gauss_newton(self, network, weights, images):
        jacobian = self.compute_jacobian(network, weights, images)
        return (jacobian.mT @ self.compute_logit_hessians(network(images)) @ jacobian).sum(0)

    def compute_damped_precision(self, outputs, inputs, count, tau, damping):
        """Return the precision N · A ⊗ B + τI, or the paper's factored form."""
        if damping == "exact":
            return count * torch.kron(outputs, inputs) + tau * torch.eye(len(outputs) * len(inputs)).double()
        factors = (
            math.sqrt(count) * factor + math.sqrt(tau) * torch.eye(len(factor)).double()
            for factor in (outputs, inputs)
        )
        return torch.kron(*factors)

    def get_parameter_indices(self, layer):
        """Return indices into the flattened parameters of `layer`, as outputs × inputs with the bias last."""
        rows, size = len(layer.weight), layer.weight.numel()
        weight = torch.arange(size).view(rows, -1)
        return weight if layer.bias is None else torch.cat([weight, size + torch.arange(rows)[:, None]], 1)

    def compute_variances(self, jacobian, precision):
        return (jacobian @ precision.inverse() @ jacobian.mT).diagonal(dim1=1, dim2=2)

    def apply_probit(self, logits, variances):
        return self.compute_log_probs(logits / (1 + math.pi / 8 * variances).sqrt())


class PosteriorInspector:
    """Extracts a fitted predictor's posterior in the parameter order of `DenseReference`."""

    def zip_curvatures(self, predictor):
        layers = getattr(predictor, "layers", [Dense("head", predictor.head)])
        return zip(layers, predictor.get_curvatures(), strict=True)

    def flatten_offset(self, layer, offset):
        pairs = zip(layer.perturb_parameters(offset).values(), layer.module.parameters(), strict=True)
        return torch.cat([(new - old).detach().flatten() for new, old in pairs])

    def compute_precision(self, predictor, tau):
        blocks = []
        for layer, curvature in self.zip_curvatures(predictor):
            values = curvature.compute_precision(torch.tensor(tau, dtype=torch.float64))
            units = torch.eye(values.numel()).double().view(-1, *values.shape)
            vectors = torch.stack(
                [self.flatten_offset(layer, curvature.from_eigenbasis(unit)) for unit in units]
            )
            blocks.append(vectors.T @ values.flatten().diag() @ vectors)
        return torch.block_diag(*blocks)

    def compute_variances(self, predictor, images, taus):
        with torch.no_grad():
            batch = Batch.from_images(predictor.networks, images)
            return predictor.linearize(batch, torch.tensor(taus, dtype=torch.float64))[1]


@pytest.fixture(scope="session")
def dense():
    return DenseReference()


@pytest.fixture(scope="session")
def inspector():
    return PosteriorInspector()


@pytest.fixture(scope="session")
def create_problem(factory):
    """Return a factory of a float64 network with large logits, and splits with noisy labels."""

    def create(backbone, shape, classes, count=40):
        network = factory.create_network(backbone, shape, classes).double().requires_grad_(False)
        network.head.weight *= 8

        def sample_split(name):
            images = 4 * torch.randn(count, *shape, dtype=torch.float64)
            probs = DenseReference().compute_log_probs(network(images) / 3).exp()
            return factory.create_split(images, probs.multinomial(1)[:, 0], name)

        return network, sample_split("train"), sample_split("val")

    return create
