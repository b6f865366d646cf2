"""Empty the outbox: one thread for each destination, so that none waits for another."""

import threading
import time

from structlog.contextvars import bind_contextvars

from fundus_node.config import Config
from fundus_node.errors import ConfigError, PeerError
from fundus_node.node.logs import describe, log
from fundus_node.node.senders import Answer, Sender, sender_for
from fundus_node.node.signals import Bell, Bells
from fundus_node.node.supervisor import Duty
from fundus_node.store import outbox
from fundus_node.store.database import Database
from fundus_node.store.outbox import Delivery, State

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
_LINGER_SECONDS = 3  # an idle association costs CPU at both ends


def forward(config: Config, bells: Bells, duty: Duty) -> None:
    threads = [
        threading.Thread(target=_serve, args=(duty, to.name, sender_for(config, to), bell))
        for to, bell in zip(config.destinations, bells.destinations, strict=True)
    ]
    for thread in threads:
        thread.start()
    duty.ready()
    for thread in threads:
        thread.join()


def _serve(duty: Duty, name: str, sender: Sender, bell: Bell) -> None:
    bind_contextvars(role="forwarder", destination=name)
    pause, last_sent, last_trouble = _FIRST_PAUSE, 0.0, None
    while not duty.stop:
        trouble = None
        try:
            claimed = outbox.claim(duty.database, name, duty.owner)
            for delivery in claimed:
                if duty.stop or (trouble := _deliver(duty.database, sender, delivery)):
                    break
                pause, last_sent, last_trouble = _FIRST_PAUSE, time.monotonic(), None
            if trouble:
                outbox.give_back(duty.database, name, duty.owner, trouble)
            elif not claimed:
                if time.monotonic() > last_sent + _LINGER_SECONDS:
                    sender.close()
                bell.wait(1, duty.stop)
        except Exception as error:  # this thread must outlive any fault
            trouble = describe(error)
        if trouble:
            if trouble != last_trouble:
                log.warning("delivery delayed", error=trouble)
            sender.close()
            duty.stop.sleep(pause)
            pause, last_trouble = min(pause * 2, _LONGEST_PAUSE), trouble
    sender.close()


def _deliver(database: Database, sender: Sender, delivery: Delivery) -> str | None:
    """Return why the destination should be left alone for a while, if it should."""
    try:
        answer = sender.send(delivery.outgoing)
    except (PeerError, ConfigError) as error:
        return str(error)
    except OSError as error:  # such as a spool that is not mounted
        answer = Answer(State.PENDING, f"could not be read: {describe(error)}")
    except Exception as error:  # the edge of a job: this object is at fault, not the destination
        answer = Answer(State.PARKED, f"could not be sent: {describe(error)}")
    outbox.settle(database, delivery, answer.state, answer.detail)
    if answer.state is State.PENDING:
        return answer.detail
    write = log.info if answer.state is State.DELIVERED else log.error
    write(
        str(answer.state),
        image=delivery.image_id,
        kind=delivery.outgoing.kind,
        detail=answer.detail,
    )
    return None
