"""Two real processes with unequal cores, on loopback, against one; and how they are launched."""

import ipaddress
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import pandas as pd
import psutil
import pytest

import jaxbayes as jb
from jaxbayes.engine import memory
from tests.cluster_member import ERRORS, PLAYLIST, ROWS
from tests.engagement.test_large_files import assert_same_posterior
from tests.engine.regression import assert_exact

# Gloo listens on the address of the host's name. Where that is not loopback, the two processes
# get a network of their own, which has nothing else. Its host resolves as on Debian.
PRIVATE_NETWORK = """
import fcntl, socket, struct, subprocess, sys
socket.sethostname("127.0.1.1")
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x49))  # bring loopback up
sys.exit(subprocess.call(sys.argv[1:]))
"""
PAIR = """
import os, subprocess, sys
port, job, folder = sys.argv[1:]
pair = [
    subprocess.Popen(
        [sys.executable, "-m", "tests.cluster_member", port, process, job, folder],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": cores},
    )
    for process, cores in [("0", "2"), ("1", "1")]
]
try:
    print([member.wait(200) for member in pair])
finally:
    for member in pair:
        member.kill()
"""


def on_loopback():
    if subprocess.run("unshare -r -n -u true", shell=True, capture_output=True).returncode == 0:
        return ["unshare", "-r", "-n", "-u", sys.executable, "-c", PRIVATE_NETWORK]
    found = socket.getaddrinfo(socket.gethostname(), None)
    if not all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found):
        pytest.skip("the processes would listen on more than loopback")
    return []


def run_pair(job, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    settings = {"JAX_PLATFORMS": "cpu", "XDG_CACHE_HOME": str(folder)}
    return subprocess.run(
        [*on_loopback(), sys.executable, "-c", PAIR, port, job, folder],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[1],
        env={k: v for k, v in os.environ.items() if not k.lower().endswith("proxy")} | settings,
    )


@pytest.fixture
def folder(tmp_path):
    users = jb.engagement.simulate(users=9000, mu={"a": 0, "b": 0.5}).sort_values("group")
    users["spend"] = np.exp(users["spend"])
    for number in range(3):
        users[3000 * number :][:3000].to_parquet(tmp_path / f"shared{number}.parquet", index=False)
    points = jb.engagement.simulate(users=5000, slope=(1, 2), errors=(0.1, 0.6))
    points.to_csv(tmp_path / "errors.csv", index=False)
    points.to_csv(tmp_path / "bad0.csv", index=False)
    points.replace(points.iloc[7, 0], np.inf).to_csv(tmp_path / "bad1.csv", index=False)
    return tmp_path


@pytest.mark.thorough
def test_two_processes_agree_with_one(folder):
    done = run_pair("everything", folder)
    assert done.stdout.endswith("[0, 0]\n"), done.stderr
    first, second = (pickle.loads((folder / f"results{i}").read_bytes()) for i in (0, 1))
    samplers = dict.fromkeys(["own rows", "small work", "same rows", "streamed"], "surrogate")
    for job, name in (
        samplers | {"own rows, exact": "corrected", "own rows, NUTS": "nuts"}
    ).items():
        (sampler, draws), (_, others) = first[job], second[job]
        assert sampler == name
        np.testing.assert_array_equal(draws, others)
        assert_exact(draws, ROWS)
    for job, alone in (
        ("shared noise", jb.engagement.fit(folder / "shared*.parquet", group="group")),
        ("row errors", jb.engagement.fit(folder / "errors.csv", errors=ERRORS)),
    ):
        assert first[job].notes == second[job].notes == alone.notes
        assert_same_posterior(first[job], alone)
    alone = jb.playlist.simulate(**PLAYLIST)
    for heard, by_day in (first["simulation"], second["simulation"]):
        np.testing.assert_array_equal(heard, alone.heard)
        pd.testing.assert_frame_equal(by_day, alone.by_day)
    assert first["error"] == second["error"]
    assert "bad1.csv, column 'spend', row 8" in first["error"]


def test_a_process_that_dies_is_an_error_in_the_other(folder):
    done = run_pair("dying", folder)
    assert done.stdout.endswith("[1, 9]\n"), done.stderr
    assert "error: Another process of the cluster has stopped" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (folder / "scores.csv").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coordinator": "node1"}, "like 'node1:29500'"),
        ({"processes": 2, "process": 2}, "from 0 to 1"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(jb.InputError, match=message):
        jb.join_cluster(**options)


@pytest.mark.thorough
def test_members_reach_each_other_and_end_on_sigterm(tmp_path):
    done = run_pair("terminated", tmp_path)
    assert done.stdout.endswith("[-15, -15]\n"), done.stderr
    for process in (0, 1):
        told, listening = pickle.loads((tmp_path / f"results{process}").read_bytes())
        assert told == ["from 0", "from 1" * 101]
        assert listening == {"127.0.0.1"}  # by which the coordinator is reached, and not 127.0.1.1


@pytest.fixture
def joined(monkeypatch):
    """Joins nothing, and gives the options that JAX would get. Only node1 is this machine."""

    def resolve(host, _port):
        return [(0, 0, 0, "", ("127.0.1.1" if host in ("node1", "localhost") else "192.0.2.2", 0))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(socket, "gethostname", lambda: "node2")
    monkeypatch.setattr(jax.config, "update", mock.Mock())
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    for name in ("SLURM_LOCALID", "CUDA_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS"):
        monkeypatch.delenv(name, raising=False)
    return lambda **options: jb.join_cluster(**options) or initialize.call_args.kwargs


@pytest.mark.parametrize(
    ("visible", "chosen", "used"),
    [("3", None, [0]), ("GPU-8f6a", None, [0]), ("0,1,2,3", None, [2]), ("0,1", "1", None)],
)
def test_a_slurm_task_takes_a_gpu_that_it_can_see(joined, monkeypatch, visible, chosen, used):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert joined()["local_device_ids"] is None
    monkeypatch.setenv("SLURM_LOCALID", "2")
    if chosen:
        monkeypatch.setenv("JAX_LOCAL_DEVICE_IDS", chosen)
    assert joined()["local_device_ids"] == used


def test_the_coordinator_listens_more_widely_only_if_its_name_would_hide_it(joined):
    assert joined(coordinator="node1:29500")["coordinator_bind_address"] is None
    for address in ("node2:29500", "localhost:29500", "127.0.1.1:29500", "[::1]:29500"):
        assert joined(coordinator=address)["coordinator_bind_address"] == address


def test_gloo_is_given_the_address_that_other_machines_connected_to(joined, monkeypatch):
    from jax._src import distributed, xla_bridge

    def link(ip, port):
        ends = {"laddr": SimpleNamespace(ip=ip, port=port), "raddr": SimpleNamespace(port=50_000)}
        return SimpleNamespace(status=psutil.CONN_ESTABLISHED, **ends)

    links = [
        link("::ffff:127.0.1.1", 29500),
        link("::ffff:192.0.2.9", 29500),
        link("192.0.2.1", 22),
    ]
    monkeypatch.setattr(psutil, "net_connections", lambda _: links)
    monkeypatch.setattr(socket, "gethostname", lambda: "node1")
    monkeypatch.setattr(distributed.global_state, "coordinator_address", "node1:29500")
    monkeypatch.setattr("jaxlib._jax.make_gloo_tcp_collectives", lambda _client, address: address)
    monkeypatch.setattr(xla_bridge, "make_cpu_client", lambda collectives: collectives)
    monkeypatch.setattr(xla_bridge, "register_backend_factory", register := mock.Mock())
    joined(coordinator="node1:29500")
    assert register.call_args.args[1]() == "192.0.2.9"


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        ("0::/slurm/job_7/task_0", {"slurm/job_7": 8192, "slurm/job_7/task_0": "max", "": 2**20}),
        ("0::/", {"": 8192}),
        ("5:cpu,cpuacct:/a\n4:memory:/slurm/job_7", {"memory/slurm/job_7": 8192, "memory": 2**63}),
    ],
)
def test_the_memory_default_keeps_within_a_job_or_a_container(
    listing, files, tmp_path, monkeypatch
):
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    assert memory.memory_limit(None) > 2**20
    name = "memory.max" if listing.startswith("0") else "memory.limit_in_bytes"
    texts = {f"sys/fs/cgroup/{group}/{name}": limit for group, limit in files.items()}
    for path, text in (texts | {"proc/self/cgroup": listing}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    assert memory.memory_limit(None) == 4096
    assert memory.memory_limit(1) == 2**30
