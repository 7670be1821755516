import io
import logging
import pickle
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.fabric.utilities import AttributeDict
from omegaconf import OmegaConf
from PIL import Image
from safetensors.torch import save_file
from torch.testing import assert_close

from tests.networks.heads.losses import compute_head_loss
from uq_bench import metrics
from uq_bench.core.errors import UserError
from uq_bench.networks.checkpoint_file import read_checkpoint
from uq_bench.networks.inference import apply_in_chunks, use_evaluation_mode
from uq_bench.networks.weights import load_weights

IMAGES = torch.rand(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def build_resnet(build_network):
    def build_resnet(class_count=4, **options):
        return build_network("resnet18", (3, 8, 8), class_count, **{"blocks": [1, 1], "width": 4} | options)

    return build_resnet


@pytest.fixture
def save_checkpoint(tmp_path):
    def save_checkpoint(content, **options):
        torch.save(content, tmp_path / "weights.pt", **options)
        return tmp_path / "weights.pt"

    return save_checkpoint


@pytest.fixture
def source(build_resnet):
    network = build_resnet().train()
    network(IMAGES)
    return network.eval()


def get_flat_state(network, head_prefix="linear."):
    """Return the state dict with the keys that public checkpoints use."""
    return {**network.backbone.state_dict(), **network.head.state_dict(prefix=head_prefix)}


def rename_keys(state, rename):
    return {rename(key): value for key, value in state.items()}


CHECKPOINT_LAYOUTS = {
    "plain": lambda state: state,
    "data parallel": lambda state: rename_keys(state, "module.{}".format),
    "compiled": lambda state: rename_keys(state, "_orig_mod.{}".format),
    "lightning": lambda state: {"epoch": 3, "state_dict": rename_keys(state, "model.{}".format), "loops": {}},
    "model_state_dict": lambda state: {"model_state_dict": state, "loss": torch.ones(1)},
    "model": lambda state: {"model": state},
    "net": lambda state: {"net": rename_keys(state, "module.{}".format), "acc": 0.9},
    "other head": lambda state: rename_keys(state, lambda key: key.replace("linear.", "classifier.1.")),
    "shortcut": lambda state: rename_keys(state, lambda key: key.replace("downsample", "shortcut")),
    "no counters": lambda state: {key: value for key, value in state.items() if "batches" not in key},
    "any entry name": lambda state: {"weights": state, "epoch": 1},
    "loss weight": lambda state: {"criterion.weight": torch.ones(4)} | state,
    "python objects": lambda state: {
        "state_dict": state,
        "hyper_parameters": OmegaConf.create({"model": {"blocks": [1, 1]}, "lr": 0.1}),
        "args": Namespace(output=Path("runs"), options=AttributeDict(lr=0.1)),
        "history": defaultdict(list, accuracy=[np.float64(0.9), np.ones(2)]),
    },
    "float64": lambda state: {key: value.double() for key, value in state.items()},
}


@pytest.mark.parametrize("layout", CHECKPOINT_LAYOUTS)
def test_supported_checkpoint_layout_loads(build_resnet, source, save_checkpoint, layout):
    network = build_resnet()
    assert not load_weights(network, save_checkpoint(CHECKPOINT_LAYOUTS[layout](get_flat_state(source))))
    assert_close(network(IMAGES), source(IMAGES))


def test_safetensors_with_class_names(build_resnet, source, tmp_path):
    state, path = (
        {key: value.contiguous() for key, value in get_flat_state(source).items()},
        tmp_path / "w.safetensors",
    )
    save_file(state, path, {"id2label": '{"1": "a", "0": "b"}', "format": "pt"})
    network = build_resnet()
    load_weights(network, path)
    assert_close(network(IMAGES), source(IMAGES))
    assert read_checkpoint(path).class_names == ["b", "a"]


def test_legacy_format_error_has_working_conversion_command(
    build_resnet, source, save_checkpoint, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    network = build_resnet()
    with pytest.raises(UserError, match=r"legacy format of PyTorch before 1\.6") as error:
        load_weights(network, save_checkpoint(get_flat_state(source), _use_new_zipfile_serialization=False))
    exec(str(error.value).split('"')[1])
    load_weights(network, tmp_path / "converted.pt")
    assert_close(network(IMAGES), source(IMAGES))


@pytest.mark.parametrize(("raw_key", "ema_key"), [("state_dict", "state_dict_ema"), ("model", "model_ema")])
def test_averaged_weights_are_preferred_and_logged(
    build_resnet, source, save_checkpoint, caplog, raw_key, ema_key
):
    raw, network = build_resnet(), build_resnet()
    averaged = rename_keys(get_flat_state(source), "module.{}".format) | {"n_averaged": torch.tensor(3)}
    path = save_checkpoint({raw_key: get_flat_state(raw), ema_key: averaged})
    with caplog.at_level(logging.INFO, "uq_bench"):
        load_weights(network, path)
    assert f"Loading '{ema_key}'" in caplog.text and "backbone.weights_key" in caplog.text
    assert_close(network(IMAGES), source(IMAGES))
    load_weights(network, read_checkpoint(path, raw_key))
    assert_close(network(IMAGES), raw(IMAGES))


def test_two_networks_in_one_state_dict_require_weights_key(build_resnet, source, save_checkpoint):
    network = build_resnet()
    path = save_checkpoint(
        rename_keys(get_flat_state(build_resnet()), "student.{}".format)
        | rename_keys(get_flat_state(source), "teacher.{}".format)
    )
    with pytest.raises(UserError, match=r"several networks: student, teacher.*weights_key"):
        load_weights(network, path)
    with pytest.raises(UserError, match="which has student, teacher"):
        read_checkpoint(path, "ema")
    load_weights(network, read_checkpoint(path, "teacher"))
    assert_close(network(IMAGES), source(IMAGES))


def test_state_outside_the_network_is_skipped_and_logged(build_resnet, source, save_checkpoint, caplog):
    network, state = build_resnet(), rename_keys(get_flat_state(source), "model.{}".format)
    with caplog.at_level(logging.INFO, "uq_bench"):
        load_weights(
            network, save_checkpoint({"criterion.weight": torch.ones(4), "queue": torch.ones(2)} | state)
        )
    assert "criterion.weight, queue" in caplog.text
    assert_close(network(IMAGES), source(IMAGES))
    for key in ("model.neck.running_mean", "temperature"):
        with pytest.raises(UserError, match=f"matches its {key}"):
            load_weights(network, save_checkpoint(state | {key: torch.ones(1)}))


@pytest.mark.parametrize("prefix", ["", "network."])
@pytest.mark.parametrize(
    ("backbone", "method"), [("mlp", None), ("mlp", "fvvc"), ("lenet", "lvvc"), ("resnet20", None)]
)
def test_network_state_dict_round_trips_with_normalisation(
    build_network, save_checkpoint, prefix, backbone, method
):
    source, network = (build_network(backbone, (3, 8, 8), method=method) for _ in range(2))
    source.set_normalisation([0.1, 0.2, 0.3], [0.5])
    assert load_weights(network, save_checkpoint(source.state_dict(prefix=prefix)))
    assert_close(network.state_dict(), source.state_dict())


@pytest.mark.parametrize("labels", [[3, 0, 1], [2, 0], [1, 3]])
def test_head_rows_are_selected_for_class_subset(build_resnet, source, save_checkpoint, labels):
    network = build_resnet(len(labels))
    load_weights(network, save_checkpoint(get_flat_state(source)), labels, class_count=4)
    log_probs = compute_head_loss(network.head, network.extract_features(IMAGES), torch.zeros(3).long())[1]
    assert_close(log_probs, source(IMAGES)[:, labels].log_softmax(1))


def test_backbone_loads_without_head(build_resnet, source, save_checkpoint):
    network = build_resnet(class_count=7, method="lvvc")
    load_weights(network, save_checkpoint(get_flat_state(source)), include_head=False)
    assert_close(network.extract_features(IMAGES), source.extract_features(IMAGES))


@pytest.mark.parametrize("include_head", [True, False])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 8}, r"conv1\.weight has the shape \(8, 3, 3, 3\), not \(4, 3, 3, 3\)"),
        ({"blocks": [2, 1]}, r"more blocks, with layer1\.1\.conv1"),
        ({"blocks": [1]}, r"lacks the backbone's layer2\.0"),
    ],
)
def test_mismatched_backbone_is_rejected(build_resnet, save_checkpoint, options, message, include_head):
    with pytest.raises(UserError, match=f"weights.pt does not fit.*{message}"):
        load_weights(
            build_resnet(),
            save_checkpoint(get_flat_state(build_resnet(**options))),
            include_head=include_head,
        )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"linear.weight": torch.zeros(5, 8), "linear.bias": torch.zeros(5)}, "head's weight has the shape"),
        ({"temperature": torch.ones(1)}, "no parameter of the network matches its temperature"),
        ({"mean": torch.ones(3)}, "no parameter of the network matches its mean"),
        ({"bn1.bias": torch.full([4], torch.nan)}, r"bn1\.bias contains NaN"),
    ],
)
def test_invalid_tensors_are_rejected(build_resnet, source, save_checkpoint, overrides, message):
    with pytest.raises(UserError, match=message):
        load_weights(build_resnet(), save_checkpoint(get_flat_state(source) | overrides))


def test_variational_head_rejects_linear_head_weights(build_resnet, source, save_checkpoint):
    with pytest.raises(UserError, match="lacks the head's"):
        load_weights(build_resnet(method="fvvc"), save_checkpoint(get_flat_state(source)))


@pytest.mark.parametrize("content", [torch.ones(2), [], {}, {"epoch": 3}, {0: torch.ones(1)}], ids=str)
def test_file_without_a_state_dict_is_rejected(build_resnet, save_checkpoint, content):
    with pytest.raises(UserError, match="holds no state dict"):
        load_weights(build_resnet(), save_checkpoint(content))


class TouchFilePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


class OpenFilePayload(TouchFilePayload):
    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickled_call_outside_state_dict_is_not_executed(build_resnet, source, save_checkpoint, tmp_path):
    network = build_resnet()
    load_weights(
        network,
        save_checkpoint({"state_dict": get_flat_state(source), "extra": OpenFilePayload(tmp_path / "ran")}),
    )
    assert_close(network(IMAGES), source(IMAGES))
    assert not (tmp_path / "ran").exists()


def test_pickle_with_code_is_rejected_and_not_executed(build_resnet, source, save_checkpoint, tmp_path):
    content = {"state_dict": get_flat_state(source), "extra": TouchFilePayload(tmp_path / "ran")}
    (tmp_path / "plain.pkl").write_bytes(pickle.dumps(TouchFilePayload(tmp_path / "ran"), protocol=2))
    for path in (save_checkpoint(content), tmp_path / "plain.pkl"):
        with pytest.raises(UserError, match="could run code"):
            load_weights(build_resnet(), path)
    assert not (tmp_path / "ran").exists()


def test_pickled_module_is_rejected(build_resnet, source, save_checkpoint):
    with pytest.raises(UserError, match=r"model\.state_dict\(\)"):
        load_weights(build_resnet(), save_checkpoint(source.backbone))


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_corrupted_files_are_rejected(build_resnet, source, tmp_path, suffix):
    network, path = build_resnet(), tmp_path / f"weights{suffix}"
    contents = [
        b"<html>Not found</html>",
        *(bytes([first_byte, 97]) for first_byte in range(128)),
    ]
    for zipped in (True, False):
        torch.save(get_flat_state(source), buffer := io.BytesIO(), _use_new_zipfile_serialization=zipped)
        contents += [buffer.getvalue()[:length] for length in (*range(0, 300, 7), 5000, -10)]
    for content in contents:
        path.write_bytes(content)
        is_legacy = content.startswith(b"\x80\x02\x8a") and len(content) >= 14
        with pytest.raises(UserError, match="legacy format" if is_legacy else "is damaged"):
            load_weights(network, path)


def test_git_lfs_pointer_is_reported(build_resnet, tmp_path):
    (tmp_path / "weights.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match="git lfs pull"):
        load_weights(build_resnet(), tmp_path / "weights.pt")


def test_missing_file_error_has_path(build_resnet, tmp_path):
    with pytest.raises(UserError, match=r"There is no file .*absent\.pt"):
        load_weights(build_resnet(), tmp_path / "absent.pt")


@pytest.mark.real_data
def test_public_resnet20_matches_reference_metrics(build_network, real_data):
    network = build_network("resnet20")
    load_weights(network, real_data / "cifar10-resnet20.safetensors")
    network.set_normalisation([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    files = sorted(real_data.glob("cifar10/test/*/*.png"))
    images = torch.tensor(np.stack([Image.open(file).convert("RGB") for file in files])).permute(0, 3, 1, 2)
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    with use_evaluation_mode():
        probs = apply_in_chunks(network, images / 255).double().softmax(1)
    actual = [metric(probs, labels) for metric in (metrics.accuracy, metrics.nll, metrics.ece)]
    assert actual == pytest.approx([0.9173, 0.3727, 0.0532], abs=1e-4)


def test_head_with_more_outputs_than_the_dataset_has_classes_is_rejected(
    build_resnet, source, save_checkpoint
):
    with pytest.raises(UserError, match="has 4 outputs, but the dataset has 3 classes"):
        load_weights(build_resnet(), save_checkpoint(get_flat_state(source)), [0, 1, 2], 3)
