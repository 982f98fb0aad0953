"""One process of a cluster of two: `python -m tests.cluster_member PORT PROCESS JOB FOLDER`."""

import os
import pickle
import signal
import sys
import time
from pathlib import Path

import psutil

import jaxbayes as jb
from jaxbayes.engine import api, blocks, cluster, progress, rows
from tests.engine.regression import in_chunks, make_rows, sample

ROWS = make_rows(30_000)
PLAYLIST = {"songs": 200, "bad": 50, "plays_per_day": 10, "days": 10, "runs": 100_001}
ERRORS = {"spend": "spend_err", "logins": "logins_err"}


def drawn(source, **options):
    post = sample(source, **options)
    return post.sampler, post["beta"]


def everything(process, folder):
    own = {name: values[:7000] if process else values[7000:] for name, values in ROWS.items()}
    results = {
        "shared noise": jb.engagement.fit(folder / "shared*.parquet", group="group"),
        "row errors": jb.engagement.fit(folder / "errors.csv", errors=ERRORS),
        "own rows": drawn(own, checkpoint=folder / "checkpoint"),
        "own rows, exact": drawn(own, sampler="exact"),
        "own rows, NUTS": drawn(own, sampler="nuts", draws=500),
        "small work": drawn(ROWS),
        "simulation": (lambda sim: (sim.heard, sim.by_day))(jb.playlist.simulate(**PLAYLIST)),
    }
    try:
        jb.engagement.fit(folder / "bad*.csv")
    except jb.InputError as error:
        results["error"] = str(error)
    api._LARGE_WORK = 0
    results["same rows"] = drawn(ROWS)
    rows.ALWAYS_HELD_BYTES = blocks.ALWAYS_HELD_BYTES = blocks._PIECE_BYTES = 2**17
    results["streamed"] = drawn(in_chunks(own, 3000), draws=300)
    (folder / f"results{process}").write_bytes(pickle.dumps(results))


def dying(process, folder):
    from jaxbayes.cli.main import main

    if process:
        progress.Progress.advance = lambda *_: os._exit(9)
    errors = ",".join(map("=".join, ERRORS.items()))
    sys.argv = ["jaxbayes", *f"--coordinator {ADDRESS} --processes 2 --process {process}".split()]
    sys.argv += ["engagement", "fit", f"{folder}/errors.csv", "--errors", errors]
    sys.argv += ["--scores", f"{folder}/scores.csv"]
    main()


def terminated(process, folder):
    """Each notes what it was told and where it listens. Then both get SIGTERM."""
    told = cluster.gathered(lambda: f"from {process}" * (1 + 100 * process))
    links = psutil.Process().net_connections("tcp")
    listening = {link.laddr.ip.removeprefix("::ffff:") for link in links if not link.raddr}
    (folder / f"results{process}").write_bytes(pickle.dumps((told, listening)))
    cluster.gathered(lambda: None)
    time.sleep(0.3 * (1 - process))  # the end of the coordinator would abort the other
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(5)


if __name__ == "__main__":
    port, number, job, place = sys.argv[1:]
    ADDRESS = f"127.0.0.1:{port}"
    if job != "dying":
        jb.join_cluster(coordinator=ADDRESS, processes=2, process=int(number))
    globals()[job](int(number), Path(place))
