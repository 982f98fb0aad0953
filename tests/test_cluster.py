"""Two real processes on loopback, against one."""

import ipaddress
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb
from tests.cluster_member import ERRORS, PLAYLIST, ROWS
from tests.engagement.test_large_files import assert_same_posterior
from tests.engine.regression import assert_exact

# Gloo listens on the address of the host's name. Where that is not loopback, the two processes
# get a network of their own, which has nothing else.
PRIVATE_NETWORK = """
import fcntl, socket, struct, subprocess, sys
socket.sethostname("localhost")
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x49))  # bring loopback up
sys.exit(subprocess.call(sys.argv[1:]))
"""
PAIR = """
import subprocess, sys
port, job, folder = sys.argv[1:]
pair = [
    subprocess.Popen([sys.executable, "-m", "tests.cluster_member", port, process, job, folder])
    for process in "01"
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
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "XDG_CACHE_HOME": str(folder)}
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
    for job in ("own rows", "own rows, NUTS", "same rows", "streamed"):
        np.testing.assert_array_equal(first[job], second[job])
        assert_exact(first[job], ROWS)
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
