"""Camera to PACS with DCMTK and Orthanc: `python -m tests.benchmarks.end_to_end FOLDER`.

FOLDER holds full-size camera JPEGs. With --labels, photographs of a label table's external rows
are sent too, every tenth with its side swapped.
"""

import argparse
import random
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import cv2
import psutil

import fundus_node
from fundus_node.analysis import read_photograph
from fundus_node.training.labels import read_index
from fundus_node.vision import preprocess
from fundus_node.vision.bundle import Bundle
from fundus_node.vision.engines import LiteRtEngine
from fundus_node.vision.examiner import Examiner
from tests.peers import Node, Orthanc, cli, destination
from tests.photographs import jpeg, photograph, retina, save


def wrap(folder, streams_and_sides):
    folder.mkdir()
    return [
        save(photograph(stream, side=side), folder / f"{n:05}.dcm")
        for n, (stream, side) in enumerate(streams_and_sides)
    ]


def family(node):
    parent = psutil.Process(node.process.pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(node):
    return [sum(process.cpu_times()[:2]) for process in family(node)]


@contextmanager
def memory_samples(node):
    samples, done = [], threading.Event()

    def watch():
        while not done.wait(0.5):
            samples.append(sum(process.memory_full_info().pss for process in family(node)))

    (thread := threading.Thread(target=watch)).start()
    yield samples
    done.set()
    thread.join()


def moments(node, event):
    return [datetime.fromisoformat(line["timestamp"]).timestamp() for line in node.events(event)]


def throughput(node, pacs, files):
    before, stored = cpu_seconds(node), pacs.get("/statistics")["CountInstances"]
    with memory_samples(node) as memory:
        started = time.time()
        node.storescu(*files)
        records = node.settled(seconds=600)[-len(files) :]
    seconds = moments(node, "delivered")[-1] - started
    cpu = [
        1000 * (after - was) / len(files)
        for was, after in zip(before, cpu_seconds(node), strict=True)
    ]
    stored = pacs.get("/statistics")["CountInstances"] - stored
    print(
        f"  {len(files)} images, {stored} reports in the PACS, {len(files) / seconds:.1f} images/s"
    )
    print(f"  node's CPU per image {sum(cpu):.1f} ms; by process {[round(ms, 1) for ms in cpu]}")
    print(f"  peak memory {max(memory) / 1e6:.0f} MB (proportional set size, all processes)")
    return records


def latency(node, files):
    waits = []
    for path in files:
        time.sleep(0.3)
        started = time.time()
        node.storescu(path)
        time.sleep(0.3)
        node.settled()
        waits.append(1000 * (moments(node, "delivered")[-1] - started))
    median, worst = statistics.median(waits), max(waits)
    print(f"  from starting storescu to the SR stored: median {median:.0f}, worst {worst:.0f} ms")


def flags(node, pacs, table, folder):
    rows = [row for row in read_index(table) if row.split == "external" and row.side]
    rows = random.Random(0).sample(rows, 200)
    other = {"L": "R", "R": "L"}
    tagged = [
        (jpeg(read_photograph(r.path), 95), r.side if n % 10 else other[r.side])
        for n, r in enumerate(rows)
    ]
    records = throughput(node, pacs, wrap(folder, tagged))
    swapped = [record["outcome"] for record in records[::10]]
    false = [rows[n].name for n, record in enumerate(records) if n % 10 and record["flagged"]]
    print(
        f"  swapped sides flagged: {swapped.count('mismatch')} of {len(swapped)}",
        *sorted(set(swapped)),
    )
    print(f"  flags among the other {len(rows) - len(swapped)}: {len(false)}", *false)


def stages(photographs):
    def cost(work, inputs):
        started = time.process_time()
        for one in inputs * 5:
            work(one)
        return 1000 * (time.process_time() - started) / (5 * len(inputs))

    bundle = Bundle.open()
    engine, images = LiteRtEngine(bundle), [read_photograph(path) for path in photographs]
    inputs = [[preprocess.field_input(image[:224, :224])] for image in images]
    print(f"  fundus_node.analyze {cost(fundus_node.analyze, photographs):.1f} ms")
    print(f"  reading and decoding {cost(read_photograph, photographs):.1f} ms")
    networks = cost(lambda x: (engine.run("field", x), engine.run("disc", x)), inputs)
    examining = cost(Examiner(bundle, engine).read, [[image] for image in images])
    print(f"  both networks {networks:.1f} ms; with cropping and second looks {examining:.1f} ms")


def command(*arguments):
    started = time.monotonic()
    cli(*arguments)
    return time.monotonic() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--images", type=int, default=300)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    photographs = sorted(arguments.folder.glob("*.jpg"))
    with tempfile.TemporaryDirectory() as scratch:
        folder, count = Path(scratch), arguments.images
        streams = [path.read_bytes() for path in photographs]
        files = wrap(
            folder / "camera", [(streams[n % len(streams)], None) for n in range(count + 20)]
        )
        print("CPU per camera image")
        stages(photographs)
        print(f"--help {command('--help'):.2f} s")
        print(f"analyze one file {command('analyze', files[0]):.2f} s")
        print(f"analyze a folder {len(files) / command('analyze', folder / 'camera'):.1f} images/s")
        with Orthanc(folder) as pacs:
            started = time.monotonic()
            with Node(folder, destination(pacs.port), top="") as node:
                print(f"serve ready in {time.monotonic() - started:.2f} s\nCamera files")
                throughput(node, pacs, files[:count])
                latency(node, files[count:])
                print("Uncompressed, 15 MB each")
                large = retina(2236)
                raw = [
                    save(photograph(large, compressed=False), folder / f"raw{n}") for n in range(40)
                ]
                throughput(node, pacs, raw)
                if arguments.labels:
                    print("Labelled photographs")
                    flags(node, pacs, arguments.labels, folder / "labelled")


if __name__ == "__main__":
    main()
