import torch
from sklearn.gaussian_process.kernels import RBF
from torch.testing import assert_close


def test_the_features_approximate_the_gaussian_kernel(build_head):
    head, features = build_head("sngp", dimensions=50_000, length_scale=0.8, amplitude=2.0), torch.randn(8, 6)
    inputs, expected = head.compute_output_inputs(features), 4 * RBF(0.8 * 6**0.5)(features.numpy())
    assert_close(inputs @ inputs.T, torch.tensor(expected).float(), atol=0.07, rtol=0)
