"""The page's server. It listens on loopback, and every address starts with a secret token."""

import secrets
from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Any

import waitress
from flask import Flask, Response, abort, request, send_from_directory
from pydantic import ValidationError, validate_call

from ascgpu.cli.guard import explain
from ascgpu.core.errors import UserError
from ascgpu.labelling.labeller import Labeller
from ascgpu.labelling.trainer import Trainer

_PAGE = Path(__file__).with_name("page")
_LOOPBACK = "127.0.0.1"
_MOST_BYTES = 100_000  # of a request
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; media-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _actions(labeller: Labeller, trainer: Trainer) -> dict[str, Callable[..., Any]]:
    """What the page may call, by name. Arguments are checked against the annotations."""
    records, turn = labeller.records, Lock()

    def on_records(action: Callable[..., Any]) -> Callable[..., Any]:
        checked = validate_call(action)

        def call(**arguments: Any) -> Any:
            with turn, records.current():
                return checked(**arguments)

        return call

    return {
        "view": on_records(labeller.view),
        "answer": on_records(labeller.answer),
        "undo": on_records(records.undo),
        "add_classes": on_records(records.add_classes),
        "rename": on_records(records.rename),
        "restore": on_records(records.restore),
        "forget_lost": on_records(lambda: records.forget([a.stretch for a in records.lost])),
        "forget_skips": on_records(lambda: records.forget(records.skipped)),
        "sound": validate_call(labeller.sound),
        "train": validate_call(trainer.start),
        "training": validate_call(lambda: trainer.status),
    }


def _app(actions: dict[str, Callable[..., Any]], token: str) -> Flask:
    app = Flask(__name__, static_folder=None)

    @app.before_request
    def admit() -> None:
        # Any port will do, as the other end of an SSH tunnel may have its own.
        host = request.headers.get("Host", "")
        is_local = host.partition(":")[0] in (_LOOPBACK, "localhost")
        is_our_page = request.headers.get("Origin", f"http://{host}") == f"http://{host}"
        has_token = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
        if not (is_local and is_our_page and has_token):
            abort(403, "Open the address that `ascgpu label` printed when it was last started.")

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.get(f"/{token}/")
    @app.get(f"/{token}/<any('page.js', 'page.css'):name>")
    def page(name: str = "index.html") -> Response:
        kind = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
        return send_from_directory(_PAGE, name, mimetype=kind[name.partition(".")[2]])

    @app.post(f"/{token}/<name>")
    def act(name: str) -> tuple[dict[str, Any], int]:
        if name not in actions:
            abort(404)
        if not isinstance(arguments := request.get_json(), dict):
            abort(400)
        try:
            return actions[name](**arguments) or {}, 200
        except ValidationError:
            abort(400)
        except (UserError, OSError) as error:
            return {"error": explain(error)}, 409

    return app


def serve(labeller: Labeller, trainer: Trainer, port: int, on_ready: Callable[[str], None]) -> None:
    """Until it is interrupted. Port 0 takes a free one. `on_ready` is given the page's address."""
    token = secrets.token_urlsafe(24)
    app = _app(_actions(labeller, trainer), token)
    try:
        server: Any = waitress.create_server(
            app, host=_LOOPBACK, port=port, max_request_body_size=_MOST_BYTES
        )
    except OSError as error:
        raise UserError(f"Cannot listen on port {port}: {error.strerror}.") from error
    on_ready(f"http://{_LOOPBACK}:{server.effective_port}/{token}/")
    server.run()
