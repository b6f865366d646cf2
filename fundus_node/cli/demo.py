"""`fundus-node demo`."""

from pathlib import Path

import click

from fundus_node.cli.output import print_records

_TABLE = (
    "sample",
    "outcome",
    "flagged",
    "tagged_side",
    "detected_side",
    "glaucoma_score",
    "reason",
)


def sample_files() -> list[Path]:
    here = Path(__file__).parent
    installed, checkout = here / "sample_dicom", here.parents[1] / "sample_dicom"
    return sorted((installed if installed.is_dir() else checkout).glob("*.dcm"))


@click.command()
def demo() -> None:
    """Send sample photographs through a throwaway node into a throwaway PACS."""
    from fundus_node.dicom.sr import outline
    from fundus_node.node.rehearsal import rehearse

    samples = sample_files()
    print(f"Starting a node and a PACS on this machine, and sending {len(samples)} samples.\n")
    results = rehearse(samples)
    records = [{"sample": result.path.stem, **result.record} for result in results]
    print_records(records, "table", _TABLE, _TABLE)
    reported = [result for result in results if result.report]
    print(f"\nThe PACS received {len(reported)} reports.")
    for result in reported:
        if result.report and result.record["flagged"]:
            print(f"This is the one for {result.path.name}:\n")
            for depth, name, value in outline(result.report):
                print(f"{'  ' * depth}{name}{': ' if value else ''}{value}")
    print("\nNext, try your own photographs: fundus-node analyze FOLDER")
