import subprocess
import sys

import numpy as np
import pytest

from ctxexp.errors import InputError
from ctxexp.rerank import contextrr
from ctxexp.utils import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups and these limits are Linux's")

CGROUPS = {
    "0::/job/step": ("", "memory.max", "memory.current", "inactive_file", "max"),
    "4:cpu,memory:/job/step": (
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
        2**63 - 4096,
    ),
}


@pytest.mark.parametrize("membership", CGROUPS)
def test_available_memory_honors_the_limit_of_a_parent_cgroup(membership, tmp_path, monkeypatch):
    controller, limit_name, usage_name, cache_key, unlimited = CGROUPS[membership]
    for group, limit in (("job", 5000), ("job/step", unlimited)):
        directory = tmp_path / controller / group
        directory.mkdir(parents=True)
        for name, text in ((limit_name, limit), (usage_name, 3000), ("memory.stat", f"{cache_key} 500")):
            (directory / name).write_text(f"{text}\n")
    (tmp_path / "membership").write_text(f"1:name=systemd:/\n{membership}\n")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert memory.get_available_memory() == 2500


def test_run_past_the_address_space_limit_is_rejected_at_once(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(30_000, 4)))
    command = f"ulimit -v 3500000; exec {sys.executable} -m ctxexp dataset=embeddings dataset.path=x.npy $@"
    arguments = ["sh", "-c", command, "sh", "ranking.depth=30000", "rerank=none"]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "ranking.depth=30000 on 30,000 items needs about" in result.stderr


def test_estimate_follows_the_methods_parameters(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 500_000_000)
    with pytest.raises(InputError, match=r"depth=1000 on 2,000 items needs about .* 500.0 MB is free"):
        contextrr(features=np.random.default_rng(0).normal(size=(2000, 4)), side=1000)
