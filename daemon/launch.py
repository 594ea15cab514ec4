"""Starts a daemon in its role, and takes it down again in order."""

import gc
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from threading import Event as Flag
from typing import Protocol, TypeVar

from msgode.daemon import web
from msgode.daemon.compute import one_thread
from msgode.daemon.endpoints import open_sink, open_source
from msgode.daemon.live_store import occupied
from msgode.daemon.service import Service
from msgode.daemon.settings import Settings
from msgode.streams.records import InputError, UnreachableError

log = logging.getLogger(__name__)


class _Closable(Protocol):
    def close(self) -> None: ...


_T = TypeVar("_T", bound=_Closable | None)


class _StoppedError(Exception):
    pass


def run(settings: Settings, stop: Flag) -> None:
    """Run until `stop` is set, or the source ends and all its work is done."""
    with suppress(_StoppedError), one_thread(), ExitStack() as stack:
        stack.enter_context(occupied(settings.state_dir, writable=settings.training.enabled))
        service = Service(settings)
        server = web.serve(settings.http, service.status, service.metrics.registry, service.board)
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        host = f"[{settings.http.host}]" if ":" in settings.http.host else settings.http.host
        log.info("status page at %s/ and metrics at %s/metrics", *[f"http://{host}:{server.server_port}"] * 2)
        service.load()
        stack.callback(service.steward.close)
        # A full collection would pause the loop for a fifth of a second, to walk through the libraries.
        gc.freeze()

        def connect(opener: Callable[[], _T]) -> _T:
            while not stop.is_set():
                service.status.turn(ready=False)
                try:
                    if (opened := opener()) is not None:
                        stack.callback(opened.close)
                    return opened
                except UnreachableError as error:
                    log.warning("%s; trying again", error)
                    stop.wait(1)
            raise _StoppedError

        if settings.source.type == "kafka":
            from msgode.daemon.sharing import share

            service.steward.sharing = connect(partial(share, settings.kafka, service.steward.store))
        if settings.role != "all" and not service.steward.sharing:
            raise InputError(f"role {settings.role} needs the topic {settings.kafka.topics.modes}")
        if settings.role == "train":
            from msgode.daemon.workshop import Workshop

            connect(partial(Workshop, settings.kafka, service.steward)).run(service.status, service.metrics, stop)
        else:
            remote = None
            if settings.role == "serve" and settings.training.enabled:
                from msgode.daemon.remote import RemoteTrainer

                remote = connect(partial(RemoteTrainer, settings))
            source, sink = connect(partial(open_source, settings)), connect(partial(open_sink, settings))
            log.info("source: %s, sink: %s", settings.source.type, settings.sink.type)
            service.run(source, sink, stop, remote)
    log.info("stopped")
