"""The command line and the Python API."""

import time

import fundus_node
from fundus_node.analysis import usable_cores
from tests.benchmarks.measuring import say, seconds
from tests.benchmarks.yardsticks import with_floor
from tests.peers import cli


def measure(workload):
    files = workload.files
    say("--help", min(seconds(cli, "--help") for _ in range(3)), "s", most=0.3)
    say(
        "analyze, one file", min(seconds(cli, "analyze", files[0]) for _ in range(3)), "s", most=1.5
    )
    spent, floor = with_floor(workload, lambda: seconds(cli, "analyze", workload.folder))
    rate = len(files) / spent
    say("analyze, a folder, start-up included", rate, "images/s")
    say(
        "  against the floor on all cores",
        1000 * usable_cores() / rate / floor,
        "times",
        most=1.25,
    )
    fundus_node.analyze(files[0])
    started = time.process_time()
    for path in files[:100]:
        fundus_node.analyze(path)
    say("fundus_node.analyze", 1000 * (time.process_time() - started) / len(files[:100]), "ms")
