"""The kinds of extension that other components ask for by id."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from capybara_collector.pipeline.component import Context, Extension, S
from capybara_collector.pipeline.settings import Settings


@dataclass(frozen=True)
class ExtensionReference:
    """Marks a setting as the id of an extension of this kind, which `validate` then looks for."""

    kind: type[Extension[Any]]


class Authenticator(Extension[S], ABC):
    """Both methods raise RetryableError while the credentials cannot be had."""

    @abstractmethod
    def accepts(self, headers: Mapping[str, str]) -> bool:
        """Of a request that came in. Look its headers up in lower case."""

    @abstractmethod
    def headers(self) -> dict[str, str]:
        """For a request that goes out, in lower case."""


class Storage(Extension[S], ABC):
    @staticmethod
    @abstractmethod
    def directory(settings: Any) -> Path:
        """Where the folders are. It is laid out as `state_dir` is."""

    @abstractmethod
    def folder(self, name: str) -> Path:
        """A component's own folder, which no other process is using. Ask for it before opening what is in it."""


class Auth(Settings):
    authenticator: Annotated[str, ExtensionReference(Authenticator)]
    """The id of an extension, such as `bearertokenauth`."""


def authenticator_of(auth: Auth | None, context: Context) -> Authenticator[Any] | None:
    if auth is None:
        return None
    found = context.extensions[auth.authenticator]
    assert isinstance(found, Authenticator)
    return found
