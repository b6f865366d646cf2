"""Memory over many images, then idle CPU: `python -m tests.benchmarks.soak [IMAGES]`."""

import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.measuring import cpu_by_role, family
from tests.faults import Camera
from tests.peers import Node, destination, free_port, need, running

IDLE_SECONDS = 60


def main(images):
    port, tenth = free_port(), images // 10
    pacs = ["env", "TCP_NODELAY=1", need("storescp"), "--ignore", "+xa", port]
    with (
        tempfile.TemporaryDirectory() as scratch,
        running(pacs, port),
        Node(Path(scratch), destination(port), top="") as node,
    ):
        camera = Camera([node.port], Path(scratch, "image"))
        for n in range(images):
            camera.send(n)
            if (n + 1) % tenth == 0:
                camera.close()
                node.wait(seconds=600)
                assert node.get("/metrics")[0] == 200
                sizes = [process.memory_full_info().pss / 1e6 for process in family(node)]
                print(
                    f"{n + 1} images: {sum(sizes):.0f} MB; by process {[round(s) for s in sizes]}",
                    flush=True,
                )
        assert len(node.settled()) == images
        assert node.events("process died") == []
        time.sleep(5)
        before = sum(cpu_by_role(node).values())
        time.sleep(IDLE_SECONDS)
        print(f"idle: {(sum(cpu_by_role(node).values()) - before) / IDLE_SECONDS:.2%} of a core")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50_000)
