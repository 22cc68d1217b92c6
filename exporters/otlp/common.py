"""What the two OTLP exporters share: settings, TLS and the reading of an answer."""

import logging
import re
import ssl
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, SecretStr, model_validator

from ...pipeline.batch import DataType
from ...pipeline.codec.service import SERVICES
from ...pipeline.errors import CapybaraError
from ...pipeline.sending_settings import QueuedSettings
from ...pipeline.settings import Settings

MAX_RESPONSE_BYTES = 4 * 2**20
USER_AGENT = "capybara-collector"


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError("a header's name may hold only letters, digits, '-', '_' and '.'")
    return name


def _header_value(secret: SecretStr) -> SecretStr:
    value = secret.get_secret_value().strip()  # a token read from a file ends in a line break
    if not (value.isascii() and value.isprintable()):
        raise ValueError("a header's value may hold only printable ASCII characters")
    return SecretStr(value)


class ClientTls(Settings):
    insecure: bool = False
    """Plain text, for a gRPC endpoint with no scheme. A URL's scheme decides for itself."""
    insecure_skip_verify: bool = False
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    min_version: Annotated[Literal["1.2", "1.3"], BeforeValidator(str)] = "1.2"

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("cert_file and key_file go together")
        return self

    def context(self) -> ssl.SSLContext:
        """Raises CapybaraError, naming the file that cannot be used."""
        files = f"ca_file {self.ca_file}"
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                files = f"cert_file {self.cert_file} with key_file {self.key_file}"
                context.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            raise CapybaraError(f"cannot use tls.{files}: {error.strerror}") from None
        if self.min_version == "1.3":
            context.minimum_version = ssl.TLSVersion.TLSv1_3
        if self.insecure_skip_verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


class OtlpSettings(QueuedSettings):
    headers: dict[
        Annotated[str, AfterValidator(_header_name)], Annotated[SecretStr, AfterValidator(_header_value)]
    ] = {}  # noqa: RUF012
    tls: ClientTls = ClientTls()

    def plain_headers(self) -> dict[str, str]:
        return {name.lower(): value.get_secret_value() for name, value in self.headers.items()}


def note_partial_success(log: logging.Logger, data_type: DataType, response: Any) -> None:
    """The upstream's own words are left out, because they may quote what it rejected."""
    field = SERVICES[data_type].rejected_field
    if rejected := getattr(response.partial_success, field):
        log.warning("the upstream %s: %d, which OTLP forbids sending again", field.replace("_", " "), rejected)
    elif response.partial_success.error_message:
        log.warning("the upstream took all %s, with a warning", data_type)
