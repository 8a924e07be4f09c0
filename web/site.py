"""What all requests share."""

import asyncio
from functools import cached_property

from ..topics.events import DefinitionEvent, definition_of
from ..topics.service import Service
from .telemetry.figures import Figures


class Site:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.runtime = service.runtime
        self.store = service.runtime.store
        self.settings = service.runtime.settings
        self.prefix = service.prefix
        self.figures = Figures(service.runtime)
        self.closing = asyncio.Event()

    @cached_property
    def definitions(self) -> dict[str, DefinitionEvent]:
        return {name: definition_of(definition) for name, definition in self.runtime.definitions.items()}
