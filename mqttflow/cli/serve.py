"""`mqttflow serve`: runs an application's workflows in a broker of their own, or beside an existing one."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..runtime.errors import SetupError
from ..runtime.settings import Settings
from .hash_seed import restart_with_seed_of
from .logs import LogFormat, LogLevel, set_up_logging
from .options import option
from .process import Ready, run_service

if TYPE_CHECKING:
    from ..bridge.options import BridgeOptions
    from ..broker_plugin.standalone import BrokerOptions


def _option(name: str, help: str, default: object = None, **more: Any) -> Any:
    """An option that is None unless given, so that a value in `--config` can stand."""
    return option(name, help, show_default=default is not None and str(default), **more)


def _port(name: str, help: str, default: int | None = None) -> Any:
    return _option(name, help, default, min=0, max=65535, metavar="PORT")


def _setting(name: str, help: str) -> Any:
    return _option(name, help, getattr(Settings, name), rich_help_panel="Engine")


def _bridge(name: str, help: str, default: object = None, **more: Any) -> Any:
    return _option(name, help, default, rich_help_panel="On an existing broker", **more)


def serve(
    app: Annotated[
        str | None,
        typer.Argument(
            help="A .py file, a folder or a module name. Without it, a plain broker.", envvar="MQTTFLOW_APP"
        ),
    ] = None,
    data: Annotated[str | None, _option("data", "The folder of the store.", "data", metavar="DIR")] = None,
    host: Annotated[str | None, _option("host", "The address to listen on.", "127.0.0.1")] = None,
    port: Annotated[int | None, _port("port", "The MQTT port.", 1883)] = None,
    http_port: Annotated[int | None, _port("http_port", "The port of the HTTP API and the dashboard.", 8080)] = None,
    no_http: Annotated[bool, _option("no_http", "Serve no HTTP.")] = False,
    ws_port: Annotated[int | None, _port("ws_port", "A port for MQTT over WebSocket.")] = None,
    config: Annotated[Path | None, _option("config", "amqtt's YAML: listeners, TLS, logins and ACL.")] = None,
    passwords: Annotated[Path | None, _option("passwords", "Require a login from this file.")] = None,
    acl: Annotated[Path | None, _option("acl", "Limit topics by this ACL file, in Mosquitto's format.")] = None,
    allow_anonymous: Annotated[bool, _option("allow_anonymous", "Admit anyone, on any address.")] = False,
    allow_origin: Annotated[list[str] | None, _option("allow_origin", "Let web pages from here connect.")] = None,
    otel: Annotated[bool, _option("otel", "Send spans where the OTEL_* variables say.")] = False,
    log_level: Annotated[LogLevel, _option("log_level", "How much to log.", "info")] = LogLevel.INFO,
    log_format: Annotated[LogFormat, _option("log_format", "`json` is one object a line.", "text")] = LogFormat.TEXT,
    reload: Annotated[bool, _option("reload", "Restart when the code changes, if it loads.")] = False,
    broker: Annotated[str | None, _bridge("broker", "Use this broker: mqtt:// or mqtts://.", metavar="URL")] = None,
    broker_user: Annotated[str | None, _bridge("broker_user", "The user name there.")] = None,
    broker_password_file: Annotated[
        Path | None, _bridge("broker_password_file", "Its password. Or set MQTTFLOW_BROKER_PASSWORD.")
    ] = None,
    broker_ca_file: Annotated[Path | None, _bridge("broker_ca_file", "The authorities to trust.")] = None,
    broker_cert_file: Annotated[Path | None, _bridge("broker_cert_file", "A client certificate.")] = None,
    broker_key_file: Annotated[Path | None, _bridge("broker_key_file", "That certificate's key.")] = None,
    broker_client_id: Annotated[str | None, _bridge("broker_client_id", "The client id there.")] = None,
    broker_protocol: Annotated[str | None, _bridge("broker_protocol", "MQTT 5 or 3.1.1.", "5")] = None,
    broker_response_topics: Annotated[
        str | None, _bridge("broker_response_topics", "The filter that Response Topics must match.", "#")
    ] = None,
    broker_events: Annotated[
        str | None, _bridge("broker_events", "Publish `all` events, or only `state` and result.", "all")
    ] = None,
    store: Annotated[str | None, _bridge("store", "Form a cluster on this postgresql:// store.", metavar="URL")] = None,
    lease: Annotated[str | None, _setting("lease", "How long a node of a cluster may be silent.")] = None,
    prefix: Annotated[str | None, _setting("prefix", "The first levels of the engine's topics.")] = None,
    retention: Annotated[str | None, _setting("retention", "How long an ended run is kept.")] = None,
    cached_runs: Annotated[int | None, _setting("cached_runs", "Waiting runs to keep in memory.")] = None,
    step_threads: Annotated[int | None, _setting("step_threads", "Threads for each workflow's plain steps.")] = None,
    task_processes: Annotated[int | None, _setting("task_processes", "Processes for tasks; 0 is one a core.")] = None,
    max_message_bytes: Annotated[int | None, _setting("max_message_bytes", "The largest message.")] = None,
    max_value_bytes: Annotated[int | None, _setting("max_value_bytes", "The largest stored value.")] = None,
    max_depth: Annotated[int | None, _setting("max_depth", "The deepest nesting in a value.")] = None,
    max_journal_entries: Annotated[int | None, _setting("max_journal_entries", "The longest history.")] = None,
    max_unread_signals: Annotated[int | None, _setting("max_unread_signals", "Signals a run may queue.")] = None,
    max_watched_topics: Annotated[int | None, _setting("max_watched_topics", "Topics that triggers watch.")] = None,
) -> None:
    """Serve the workflows of APP until SIGTERM or Ctrl-C. SIGHUP rereads the password and ACL files."""
    given = {name: value for name, value in locals().items() if value is not None}
    if reload and app is None:
        raise SetupError("--reload needs APP, whose code it watches")
    if store is None:
        restart_with_seed_of(Path(data or _configured_folder(config)))
    signal.signal(signal.SIGHUP, lambda *_: None)  # Until it serves. Child processes would inherit SIG_IGN.
    from ..broker_plugin.standalone import BrokerOptions

    # The plugin's settings and the bridge's options go by the names of these parameters.
    same_names = ("app", "data", "http_port", *(each.name for each in fields(Settings)))
    plugin = {name: given[name] for name in same_names if name in given}
    plugin |= {name: value for name, value in (("otel", otel), ("allowed_origins", allow_origin)) if value}
    options = BrokerOptions(
        config=config,
        host=host,
        port=port,
        ws_port=ws_port,
        http=not no_http,
        passwords=passwords,
        acl=acl,
        allow_anonymous=allow_anonymous,
        plugin=plugin,
    )
    bridging = {name.removeprefix("broker_"): value for name, value in given.items() if name.startswith("broker_")}
    set_up_logging(log_level, log_format)
    if broker is not None:
        server = _serve_bridged(options, _bridge_options(broker, bridging, options), store)
    elif store is not None:
        raise SetupError(
            "--store needs --broker: each node would have a broker of its own, and clients would be split between them"
        )
    elif bridging:
        raise SetupError(f"--broker-{next(iter(bridging)).replace('_', '-')} needs --broker URL")
    else:
        server = _serve(options)
    run_service(server, log_format, app if reload else None)


def _configured_folder(config: Path | None) -> str:
    if config is None:
        return "data"
    from ..broker_plugin.standalone import configured_folder

    return configured_folder(config)


def _bridge_options(url: str, given: dict[str, Any], options: "BrokerOptions") -> "BridgeOptions":
    from ..bridge.options import BridgeOptions

    if options.port is not None or options.ws_port is not None:
        raise SetupError("with --broker, clients connect to that broker; leave out --port and --ws-port")
    return BridgeOptions(url=url, password=os.environ.get("MQTTFLOW_BROKER_PASSWORD"), **given)


@asynccontextmanager
async def _serve(options: "BrokerOptions") -> AsyncIterator[Ready]:
    from ..broker_plugin.standalone import running_broker
    from .greeting import greeting

    async with running_broker(options) as broker:
        plugin = broker.plugin
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, plugin.access.files.reload)
        mqtt = f"Listening on {', '.join(broker.urls)}{' (login required)' if broker.needs_login else ''}"
        text = greeting(plugin.runtime, mqtt, plugin.frontend.urls, needs_login=broker.needs_login)
        yield Ready(text, lambda: plugin.runtime.needs_restart)


@asynccontextmanager
async def _serve_bridged(options: "BrokerOptions", bridge: "BridgeOptions", store: str | None) -> AsyncIterator[Ready]:
    from ..broker_plugin.standalone import without_listeners
    from ..runtime import check_postgres
    from ..web.frontend import Frontend
    from .bridged import running_bridge
    from .greeting import greeting

    if store is not None:
        if "data" in options.plugin:
            raise SetupError("--store and --data both say where the runs are kept; give one of them")
        check_postgres(store)
    async with AsyncExitStack() as stack:
        ours = await stack.enter_async_context(without_listeners(options))
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, ours.access.files.reload)
        config, frontend = ours.config, Frontend(ours.web, ours.access, stack)
        if config.app is None:
            raise SetupError("--broker needs APP: the file, folder or module that holds the workflows")
        running = running_bridge(config.app, store or config.data, config.part(Settings), bridge, frontend.attach)
        service = await stack.enter_async_context(running)
        await frontend.listen(stack)
        mqtt = f"Bridged to {bridge.address}"
        text = greeting(service.runtime, mqtt, frontend.urls, needs_login=ours.access.needs_login)
        yield Ready(text, lambda: service.runtime.needs_restart)
