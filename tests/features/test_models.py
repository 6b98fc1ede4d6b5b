"""Model loading, with random weights from local files or a local server."""

import json
import os
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from omegaconf import OmegaConf
from PIL import Image
from support import ROOT

from ctxexp.errors import InputError
from ctxexp.features import check_feature_settings
from ctxexp.features.deep import load_hub_extractor, load_timm_extractor
from ctxexp.features.extraction import Extraction
from ctxexp.features.networks import timm_models

CLIP_MODEL = "vit_xsmall_patch16_clip_224.tinyclip_yfcc15m"


@pytest.fixture
def shallow_models(monkeypatch):
    """Make timm build transformers with one block, which are quick to initialize."""
    monkeypatch.setattr(timm, "create_model", partial(timm.create_model, depth=1))


def save_model_directory(directory, architecture="test_resnet", seed=0, **config):
    torch.manual_seed(seed)
    module = timm.create_model(architecture)
    directory.mkdir(exist_ok=True)
    safetensors.torch.save_file(module.state_dict(), directory / "model.safetensors")
    pretrained_cfg = {key: module.pretrained_cfg[key] for key in ("input_size", "num_classes", "classifier")}
    config = {"architecture": architecture.partition(".")[0], "pretrained_cfg": pretrained_cfg} | config
    (directory / "config.json").write_text(json.dumps(config))
    return f"local-dir:{directory}"


def write_hub(directory, source):
    (directory / "hub").mkdir(exist_ok=True)
    (directory / "hub/hubconf.py").write_text(
        "import timm, torch, torchvision\nfrom torch import nn\n" + source
    )
    return str(directory / "hub")


@pytest.mark.parametrize(("name", "dimension_count"), [("resnet152", 2048), ("swintf", 1024)])
def test_timm_runs_published_architectures(save_checkpoint, sources, name, dimension_count):
    model = OmegaConf.load(ROOT / f"configs/feature/{name}.yaml").model
    rows = load_timm_extractor(model=model, checkpoint=save_checkpoint(model)[1]).extract_batch(sources[:2])
    assert rows.shape == (2, dimension_count) and rows.dtype == np.float32 and np.isfinite(rows).all()


@pytest.mark.parametrize(
    ("saved_model", "options", "model", "cause"),
    [
        ("resnet18", {}, "resnet34", "it lacks"),
        ("resnet34", {}, "resnet18", "tensors that the model lacks, such as layer1.2"),
        ("test_vit", {"depth": 7}, "test_vit", "tensors that the model lacks, such as blocks.6"),
        ("test_vit", {"patch_size": 32}, "test_vit", "patch_embed.proj.weight has shape"),
    ],
)
def test_checkpoint_of_another_architecture_is_rejected(save_checkpoint, saved_model, options, model, cause):
    with pytest.raises(InputError, match=f"not a checkpoint of {model} .*{cause}"):
        load_timm_extractor(model=model, checkpoint=save_checkpoint(saved_model, **options)[1])


def test_timm_rejects_unavailable_model_or_device(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="did you mean 'resnet18'"):
        load_timm_extractor(model="resnett18")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"no weights for resnet10t.*feature\.checkpoint"):
        load_timm_extractor(model="resnet10t")
    with pytest.raises(InputError, match="device=abacus cannot be used"):
        load_timm_extractor(model="resnet18", device="abacus")


def test_model_directory_loads_strictly(tmp_path):
    model = save_model_directory(tmp_path / "tuned", "test_vit", model_args={"depth": 5})
    with pytest.raises(InputError, match="Unexpected key"):
        load_timm_extractor(model=model)


def test_model_directory_key_and_name_follow_weights(tmp_path, cache, sources, decoded_paths):
    def run_extraction(seed):
        model = save_model_directory(tmp_path / "tuned", seed=seed)
        extraction = Extraction(cache, sources[:2], check_feature_settings({"kind": "timm", "model": model}))
        return extraction.key, *extraction.load_features()

    key, rows, info = run_extraction(0)
    assert info["model"] == "test_resnet (tuned)" and rows.shape == (2, 96)
    assert run_extraction(0)[0] == key and len(decoded_paths) == 2
    new_key, new_rows, new_info = run_extraction(1)
    assert new_key != key and new_info["weights"] != info["weights"] and not np.allclose(new_rows, rows)


@pytest.mark.usefixtures("shallow_models")
def test_clip_checkpoint_gives_embedding(save_checkpoint, sources):
    module, path = save_checkpoint(CLIP_MODEL)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    with torch.no_grad():
        expected = module(transform(Image.open(sources[0].path))[None]).numpy()
    rows = load_timm_extractor(model=CLIP_MODEL, checkpoint=path, precision="float32").extract_batch(
        sources[:1]
    )
    assert rows.shape == (1, 512)
    np.testing.assert_allclose(rows, expected, atol=1e-4)


@pytest.mark.usefixtures("shallow_models")
def test_clip_pretrained_weights_give_embedding(tmp_path, save_checkpoint, sources, monkeypatch):
    monkeypatch.setattr(
        "timm.models._builder._resolve_pretrained_source", lambda _: ("file", str(tmp_path / "weights.pt"))
    )
    save_checkpoint(CLIP_MODEL)
    assert load_timm_extractor(model=CLIP_MODEL).extract_batch(sources[:1]).shape == (1, 512)


@pytest.mark.parametrize("class_count", [0, 7])
@pytest.mark.usefixtures("shallow_models")
def test_clip_checkpoint_without_projection_gives_pooled_features(save_checkpoint, sources, class_count):
    path = save_checkpoint(CLIP_MODEL, num_classes=class_count)[1]
    assert load_timm_extractor(model=CLIP_MODEL, checkpoint=path).extract_batch(sources[:1]).shape == (1, 256)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("vit_base_patch32_clip_224.openai", "vit_base_patch32_clip_quickgelu_224.openai"),
        ("vit_base_patch32_clip_224.laion2b", "vit_base_patch32_clip_224.laion2b"),
        ("vit_base_patch32_clip_224.openai_ft_in1k", "vit_base_patch32_clip_224.openai_ft_in1k"),
    ],
)
def test_clip_uses_activation_of_its_training(model, expected):
    assert timm_models._select_activation_variant(model) == expected


def test_hub_requests_trained_weights_and_removes_classifier(tmp_path, sources):
    repo = write_hub(
        tmp_path,
        "def tiny(pretrained=False):\n"
        "    module = nn.Sequential()\n"
        "    module.conv, module.fc = nn.Conv2d(3, 5, 3), nn.Linear(5, 9)\n"
        "    if pretrained:\n"
        "        nn.init.zeros_(module.conv.weight), nn.init.constant_(module.conv.bias, 2)\n"
        "    return module\n"
        "def forwarding(**options): return tiny(**options)\n"
        "def with_weights(weights=None): return tiny(weights == 'DEFAULT')\n"
        "def forwarding_weights(**options): return with_weights(**options)\n"
        "def ignoring(**options): return tiny()\n",
    )
    for model in ("tiny", "forwarding", "with_weights", "forwarding_weights"):
        extractor = load_hub_extractor(repo=repo, model=model, size=32)
        assert extractor.extract_batch(sources[:3]).tolist() == [[2] * 5] * 3
    with pytest.raises(InputError, match="hub:ignoring has random weights"):
        load_hub_extractor(repo=repo, model="ignoring", size=32)
    with pytest.raises(InputError, match="cannot load 'huge'"):
        load_hub_extractor(repo=repo, model="huge")


@pytest.mark.parametrize(
    ("expression", "dimension_count"),
    [
        ("timm.create_model('swin_tiny_patch4_window7_224', depths=(1, 1, 1, 1))", 768),
        ("torchvision.models.squeezenet1_1()", 512),
        ("torchvision.models.mobilenet_v3_small()", 576),
        ("torchvision.models.AlexNet()", 4096),
        (f"timm.create_model('{CLIP_MODEL}', depth=1)", 512),
    ],
)
def test_hub_gives_pooled_features(tmp_path, sources, expression, dimension_count):
    repo = write_hub(tmp_path, f"def model(): return {expression}")
    assert load_hub_extractor(repo=repo, model="model").extract_batch(sources[:1]).shape == (
        1,
        dimension_count,
    )


def test_hub_key_follows_weights_outside_repository(tmp_path, cache, sources, save_checkpoint):
    path = str(tmp_path / "weights.pt")
    repo = write_hub(
        tmp_path, f"def model(): return timm.create_model('test_resnet', checkpoint_path={path!r})"
    )
    settings = check_feature_settings({"kind": "hub", "repo": repo, "model": "model", "size": 32})
    results = []
    for seed in (0, 1):
        save_checkpoint("test_resnet", seed)
        results.append(Extraction(cache, sources[:2], settings).load_features()[0])
    assert not np.allclose(*results)


def test_auto_precision_is_part_of_key(cache, sources, save_checkpoint, monkeypatch, decoded_paths):
    config = {"kind": "timm", "model": "test_resnet", "checkpoint": save_checkpoint("test_resnet")[1]}

    def run_extraction(has_bfloat16, precision="auto"):
        for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
            monkeypatch.setattr(torch.cpu, name, lambda: has_bfloat16)
        settings = check_feature_settings(config | {"precision": precision}, "cpu")
        extraction = Extraction(cache, sources[:2], settings)
        return extraction.key, extraction.load_features()[1]["precision"]

    reduced, full = run_extraction(True), run_extraction(False)
    assert (reduced[1], full[1]) == ("bfloat16", "float32") and reduced[0] != full[0]
    assert run_extraction(False, "bfloat16") == reduced and run_extraction(True, "float32") == full
    assert len(decoded_paths) == 4


def test_hub_client_accepts_huge_timeout_and_prints_nothing(tmp_path, sources):
    save_model_directory(tmp_path / "served")

    class HubHandler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def send_headers(self):
            path = tmp_path / "served" / self.path.rpartition("/")[2]
            content = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if content else 404)
            for name, value in {
                "X-Repo-Commit": "0" * 40,
                "ETag": path.stem,
                "Content-Length": len(content),
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            return content

        def send_file(self):
            self.wfile.write(self.send_headers())

        do_HEAD, do_GET = send_headers, send_file

    program = (
        "import sys, huggingface_hub\n"
        "from ctxexp.features.api import extract_features\n"
        "for size in (32, 64):\n"
        "    assert extract_features(sys.argv[1], 'hf-hub:owner/tuned', size=size).shape == (1, 96)\n"
        "    huggingface_hub.close_session()\n"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "home"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_ETAG_TIMEOUT": "1500000000",
            "NO_PROXY": "127.0.0.1",
        }
        result = subprocess.run(
            [sys.executable, "-c", program, sources[0].path], env=environment, capture_output=True, text=True
        )
        server.shutdown()
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
