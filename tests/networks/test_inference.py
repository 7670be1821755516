import pytest
import torch

from uq_bench.networks.inference import use_evaluation_mode

CUDNN, MKLDNN = torch.backends.cudnn, torch.backends.mkldnn
OPERATORS = (CUDNN.conv, CUDNN.rnn, torch.backends.cuda.matmul, MKLDNN.conv, MKLDNN.rnn, MKLDNN.matmul)


@pytest.fixture(autouse=True)
def restore_precisions():
    state = torch.backends._get_fp32_precision_state()
    yield
    torch.backends._set_fp32_precision_state(state)


def get_precisions():
    return [operator.fp32_precision for operator in OPERATORS]


@pytest.mark.parametrize(
    ("backend", "precision"),
    [
        (CUDNN.conv, "ieee"),
        (torch.backends.cuda.matmul, "tf32"),
        (MKLDNN.matmul, "bf16"),
        (torch.backends, "tf32"),
    ],
)
def test_every_operator_runs_in_float32_and_the_users_precision_is_restored(backend, precision):
    backend.fp32_precision = precision
    expected = get_precisions()
    with use_evaluation_mode():
        assert set(get_precisions()) <= {"ieee", "none"} and CUDNN.deterministic
    assert get_precisions() == expected and not CUDNN.deterministic


def test_legacy_flag_stays_readable():
    with use_evaluation_mode():
        pass
    assert CUDNN.allow_tf32
