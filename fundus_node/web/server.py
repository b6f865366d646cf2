"""The web server: /healthz and /metrics. Neither holds patient data, so neither needs a sign-in."""

import threading

from flask import Flask, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from waitress.server import create_server
from werkzeug.exceptions import InternalServerError

from fundus_node.config import Config
from fundus_node.errors import ConfigError
from fundus_node.node.logs import describe, log
from fundus_node.node.supervisor import Duty
from fundus_node.web.monitoring import Monitor


def application(monitor: Monitor) -> Flask:
    app = Flask(__name__, static_folder=None)

    @app.get("/healthz")
    def health() -> tuple[dict[str, object], int]:
        problems = monitor.problems()
        return {"healthy": not problems, "problems": problems}, 503 if problems else 200

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(monitor), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.errorhandler(500)
    def failed(error: InternalServerError) -> InternalServerError:
        log.error("request failed", error=describe(error.original_exception or error))
        return error

    return app


def serve(config: Config, duty: Duty) -> None:
    web = config.web
    try:
        server = create_server(
            application(Monitor(config, duty.database)),
            host=web.host,
            port=web.port,
            max_request_body_size=1 << 16,
        )
    except (OSError, ValueError) as error:
        trouble = f"cannot serve health and metrics on {web.host}:{web.port}: {describe(error)}"
        if web.model_fields_set:
            raise ConfigError(trouble) from None
        log.warning(trouble, remedy="set [web] port")  # nobody asked for it, so imaging goes on
    else:
        threading.Thread(target=server.run, daemon=True).start()
    duty.ready()
    while not duty.stop:
        duty.stop.sleep(1)
