"""The server's HTTP API, on the standard library, which loads quickly."""

import json
import os
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_to_bytes, urlencode, urlsplit

from ..runtime.model.names import fault_in
from ..topics.commands import CommandSpec
from ..web.paths import to_segment
from .exits import CommandFailed, Exit

if TYPE_CHECKING:
    from http.client import HTTPResponse

DEFAULT_SERVER = "http://127.0.0.1:8080"
PATIENCE_SECONDS = 40.0  # An event stream sends a heartbeat every 15 s.
PAGE = 1000

JsonObject = dict[str, Any]

_EXITS = {401: Exit.FORBIDDEN, 403: Exit.FORBIDDEN, 503: Exit.UNAVAILABLE}


def segment(name: str, what: str = "the run's id") -> str:
    if fault := fault_in(name):
        raise CommandFailed(Exit.REJECTED, f"{what} {fault}", "bad_topic")
    return to_segment(name)


class Api:
    def __init__(self, server: str) -> None:
        advice = f"--server takes the server's HTTP address, such as {DEFAULT_SERVER}"
        try:
            url = self._url = urlsplit(server if "://" in server else f"http://{server}")
            self._port = url.port
        except ValueError:
            raise CommandFailed(Exit.USAGE, advice) from None
        # An '@' after the host is most likely part of a password, which no message may show.
        if url.scheme not in ("http", "https") or not url.hostname or "@" in url.path or url.query or url.fragment:
            raise CommandFailed(Exit.USAGE, f"{advice}; percent-encode a login in it")
        self.address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        self._headers = {}
        if user := unquote_to_bytes(url.username or "") or os.fsencode(os.environ.get("MQTTFLOW_USER", "")):
            password = unquote_to_bytes(url.password or "") or os.fsencode(os.environ.get("MQTTFLOW_PASSWORD", ""))
            self._headers["Authorization"] = f"Basic {b64encode(user + b':' + password).decode()}"

    def get(self, path: str, **query: Any) -> JsonObject:
        with self._exchange("GET", path, query) as response:
            return self._read(response)

    def post(self, path: str, body: bytes = b"", key: str | None = None, /, **query: Any) -> JsonObject:
        headers: JsonObject = {"Content-Type": "application/octet-stream"}  # So the body is read like an MQTT payload.
        if key is not None:
            segment(key, "the key")
            headers["Idempotency-Key"] = f'"{key}"'.encode()
        with self._exchange("POST", path, query, body, headers) as response:
            return self._read(response)

    def delete(self, path: str, **query: Any) -> None:
        with self._exchange("DELETE", path, query) as response:
            if response.status != 204:
                self._read(response)

    def sender(self, spec: CommandSpec, wait: str | None = None, **fields: Any) -> Callable[[bytes], JsonObject]:
        """A function that sends this command with a body. The names in its path are checked at once."""
        labels = {each: "the run's id" if each == "id" else "the name" for each in spec.parameters}
        path = spec.route.format_map(
            {name: segment(fields[each], labels[each]) for each, name in spec.parameters.items()}
        )
        id, key = fields.get("id") if spec.starts_run else None, fields.get("key")
        if id is not None:
            segment(id)
        return lambda body: self.post(path, body, key, id=id, wait=wait, tag=fields.get("tags"))

    def pages(self, path: str, field: str, most: int | None = None, **query: Any) -> Iterator[JsonObject]:
        cursor = None
        while most is None or most > 0:
            page = self.get(path, cursor=cursor, limit=min(most or PAGE, PAGE), **query)
            yield from page[field][:most]
            most = None if most is None else most - len(page[field])
            if (cursor := page["cursor"]) is None:
                return

    def events(self, path: str, after: int) -> Iterator[tuple[str, JsonObject]]:
        """Server-sent events, until the server ends the stream."""
        with self._exchange("GET", path, {"after": after or None}) as response:
            kind = ""
            for line in response:
                if line.startswith(b"event:"):
                    kind = line[6:].decode().strip()
                elif line.startswith(b"data:") and line.endswith(b"\n"):
                    yield kind, json.loads(line[5:])

    def _read(self, response: "HTTPResponse") -> JsonObject:
        if "json" in response.headers.get_content_type():
            document = json.load(response)
            if isinstance(document, dict) and (response.status < 300 or {"code", "detail"} <= document.keys()):
                return document
        raise CommandFailed(
            Exit.UNAVAILABLE, f"{self.address} answers {response.status}, but not as mqttflow does; check --server"
        )

    @contextmanager
    def _exchange(
        self, method: str, path: str, query: JsonObject, body: bytes | None = None, headers: JsonObject | None = None
    ) -> Iterator["HTTPResponse"]:
        from http.client import HTTPConnection, HTTPException, HTTPSConnection

        url, sent = self._url, False
        target = url.path.rstrip("/") + path
        lists = {name: value if isinstance(value, list) else [value] for name, value in query.items()}
        if given := [(name, os.fsencode(str(each))) for name in lists for each in lists[name] if each is not None]:
            target += f"?{urlencode(given)}"
        connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
        try:
            port = self._port or connect.default_port
            with closing(connect(url.hostname or "", port, timeout=PATIENCE_SECONDS)) as connection:
                connection.connect()
                sent = True
                try:
                    connection.request(method, target, body, self._headers | (headers or {}))
                except ConnectionError:  # The server may have refused a large body, and said why.
                    if body is None:
                        raise
                response = connection.getresponse()
                if response.status >= 300:
                    raise self._refusal(response)
                yield response
        except (OSError, HTTPException, ValueError) as error:
            reason = getattr(error, "strerror", None) or str(error)[:100]
            if not sent:
                advice = "start `mqttflow serve`, or give its HTTP address with --server"
                raise CommandFailed(Exit.UNAVAILABLE, f"cannot reach {self.address} ({reason}); {advice}") from None
            fate = "; the command may or may not have taken effect" if method == "POST" else ""
            advice = "check that this is the server's --http-port, and begin with https:// if it has TLS"
            message = f"no HTTP answer from {self.address} ({reason}); {advice}{fate}"
            raise CommandFailed(Exit.UNAVAILABLE, message) from None

    def _refusal(self, response: "HTTPResponse") -> CommandFailed:
        problem = self._read(response)
        message = problem["detail"]
        if "error" in problem:  # The reply to an update or a query.
            return CommandFailed(Exit.RUN_FAILED, f"the handler failed with {message}", problem["code"])
        if response.status == 401:
            message = f"{self.address} refused the login; set MQTTFLOW_USER and MQTTFLOW_PASSWORD"
        return CommandFailed(_EXITS.get(response.status, Exit.REJECTED), message, problem["code"])
