"""Claim images, analyse them, and commit each verdict with what it sends."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from pydicom import uid

from fundus_node.analysis import Analysis, Analyzer, Request, failure, time_limit
from fundus_node.config import Config, Content
from fundus_node.dicom import page
from fundus_node.dicom.sr import build_sr
from fundus_node.dicom.write import Document
from fundus_node.errors import StoreError
from fundus_node.node.logs import describe, log
from fundus_node.node.signals import Bell, Bells, Stop
from fundus_node.store import jobs, leases
from fundus_node.store.database import Database
from fundus_node.store.jobs import Job
from fundus_node.store.outbox import Outgoing
from fundus_node.store.spool import Spool, digest_of
from fundus_node.verdict import Frame, overall
from fundus_node.vision.preprocess import Image

MOST_ATTEMPTS = 4
_WAIT_FOR_FILE = timedelta(days=1)


class Worker:
    def __init__(
        self, config: Config, database: Database, analyzer: Analyzer, bells: Bells, owner: str
    ) -> None:
        self._config = config
        self._database = database
        self._spool = Spool(config.data_dir)
        self._analyzer = analyzer
        self._bells = bells
        self._owner = owner

    def run(self, stop: Stop, bell: Bell) -> None:
        interrupted = False
        while not stop:
            try:
                if interrupted:
                    leases.release(self._database, self._owner)
                    interrupted = False
                if claimed := jobs.claim(self._database, self._owner, self._analyzer.batch):
                    self._work([job for job in claimed if not self._postponed(job)])
                else:
                    bell.wait(1, stop)
            except StoreError as error:
                log.error("work interrupted", error=describe(error))
                interrupted = True
                stop.sleep(1)

    def _postponed(self, job: Job) -> bool:
        """A spool that is not mounted here, or not yet, is no fault of the image."""
        patient = datetime.now(UTC) < job.queued_at + _WAIT_FOR_FILE
        if os.access(self._spool.path(job.file), os.R_OK) or not patient:
            return False
        log.error("file not in the spool", image=job.image_id)
        jobs.postpone(self._database, job)
        return True

    def _work(self, claimed: Sequence[Job]) -> None:
        requests = [Request(self._spool.path(job.file), job.mirrored) for job in claimed]
        shown: dict[int, tuple[Frame, Image]] = {}

        def keep_deciding_frame(n: int, frame: Frame, image: Image, _: object) -> None:
            if n not in shown or overall([shown[n][0].verdict, frame.verdict]) is frame.verdict:
                shown[n] = (frame, image)

        if claimed and claimed[0].attempts > MOST_ATTEMPTS:  # such a job is claimed alone
            reason = f"its analysis crashed or hung {MOST_ATTEMPTS} times"
            analyses = [failure(requests[0].path, reason, self._analyzer.bundle.version)]
        else:
            with time_limit():
                analyses = self._analyzer.analyze(requests, keep_deciding_frame)
        for n, (job, analysis) in enumerate(zip(claimed, analyses, strict=True)):
            results = self._results(job, analysis, shown[n][1]) if analysis.outcome.reported else {}
            frames, version = analysis.frames, analysis.model_version
            if jobs.finish(self._database, job, analysis, frames, version, results):
                self._bells.new_delivery()
                log.info("analysed", image=job.image_id, outcome=analysis.outcome)

    def _results(self, job: Job, analysis: Analysis, image: Image) -> dict[Outgoing, list[str]]:
        """The SR is always made and kept; the pictures only if someone wants them."""

        def wanting(*kinds: Content) -> list[str]:
            destinations = self._config.destinations if job.send_results else ()
            return [d.name for d in destinations if d.send.intersection(kinds)]

        header, version = analysis.header, analysis.model_version
        assert header
        report = build_sr(header, analysis.frames, analysis.flagged, version)
        kinds = (Content.SR, Content.FLAGGED_SR) if analysis.flagged else (Content.SR,)
        results = {self._outgoing(Content.SR, report): wanting(*kinds)}
        if wanting(Content.PICTURE, Content.PDF):
            drawn = page.draw_page(header, analysis, image, version)
            for kind, wrap in (
                (Content.PICTURE, page.as_secondary_capture),
                (Content.PDF, page.as_pdf),
            ):
                if names := wanting(kind):
                    results[self._outgoing(kind, wrap(header, analysis, drawn))] = names
        return results

    def _outgoing(self, kind: Content, document: Document) -> Outgoing:
        uids = (document.sop_class_uid, document.sop_instance_uid, uid.ExplicitVRLittleEndian)
        if kind is Content.SR:
            return Outgoing(kind, *uids, content=document.content)
        return Outgoing(
            kind, *uids, file=self._spool.add(digest_of(document.content), document.content)
        )
