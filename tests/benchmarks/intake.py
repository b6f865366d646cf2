"""Intake alone, against Orthanc with its default, durable settings."""

from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.measuring import say, seconds
from tests.peers import HOST, Node, Orthanc, tool
from tests.photographs import photograph, retina, save


def rate(port, files, senders):
    def send(n):
        tool("storescu", "-xy", "-R", "-aec", "FUNDUS_NODE", HOST, port, *files[n::senders])

    with ThreadPoolExecutor(senders) as pool:
        return len(files) / seconds(lambda: list(pool.map(send, range(senders))))


def measure(workload):
    with workload.place() as sources:
        large = [
            save(photograph(retina(2236), compressed=False), sources / str(n)) for n in range(96)
        ]
        for kind, files, least in (("JPEG", workload.files[:400], 1), ("15 MB", large, 1.5)):
            for senders in (1, 8):
                with workload.place() as folder, Orthanc(folder) as orthanc:
                    theirs = rate(orthanc.port, files, senders)
                with workload.place() as folder, Node(folder).start(roles=["receiver"]) as node:
                    ours = say(
                        f"Intake, {kind}, senders: {senders}",
                        rate(node.port, files, senders),
                        "images/s",
                    )
                say(f"  against Orthanc's {theirs:.1f}", ours / theirs, "times", least=least)
