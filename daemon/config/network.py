"""The config's network sections: broker, HTTP, tokens, remote model and mentor."""

import ipaddress
import re
import ssl
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, field_validator, model_validator

from habitd.daemon.config import secret
from habitd.daemon.config.endpoint import Endpoint
from habitd.daemon.config.section import ConfigPath, Section
from habitd.store.errors import HabitError

Topic = Annotated[str, Field(pattern=r"^[^+#\x00-\x1f]+$")]
Right = Literal["ask", "teach", "operate"]


class Mqtt(Section):
    url: str = "embedded"
    port: int = Field(1883, ge=1, le=65535)
    prefix: Topic = "habitd"
    protocol: Literal["5", "3.1.1"] = "5"
    reply_prefix: Topic | None = None
    keepalive: int = Field(30, ge=1, le=65535)
    username: str | None = None
    password_file: ConfigPath | None = None
    ca_file: ConfigPath | None = None
    cert_file: ConfigPath | None = None
    key_file: ConfigPath | None = None

    @field_validator("url")
    @classmethod
    def _known_scheme(cls, url: str) -> str:
        parts = urlsplit(url)
        if url != "embedded" and not (parts.scheme in ("mqtt", "mqtts") and parts.hostname):
            raise ValueError('must be "embedded", mqtt://HOST:PORT or mqtts://HOST:PORT')
        _ = parts.port  # raises if it is not a port
        return url

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        url = urlsplit(self.url)
        if self.url == "embedded" and self.username:
            raise ValueError("the embedded broker has no passwords: set `url` to a real one")
        if url.scheme != "mqtts" and (self.ca_file or self.cert_file):
            raise ValueError("`ca_file` and `cert_file` need a `url` that starts with mqtts://")
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs `cert_file`")
        if self.password_file and not (self.username or url.username):
            raise ValueError("`password_file` needs `username`")
        return self

    @property
    def address(self) -> dict[str, Any]:
        """The MQTT client's connection arguments. This reads the password and the TLS files."""
        url = urlsplit(f"mqtt://127.0.0.1:{self.port}" if self.url == "embedded" else self.url)
        secure, file = url.scheme == "mqtts", self.password_file
        password = url.password and unquote(url.password)
        return {
            "hostname": url.hostname,
            "port": url.port or (8883 if secure else 1883),
            "username": self.username or (url.username and unquote(url.username)),
            "password": secret.read(file, "mqtt.password_file") if file else password,
            "tls_context": self._tls() if secure else None,
        }

    @property
    def version_5(self) -> bool:
        return self.protocol == "5" and self.url != "embedded"

    @property
    def replies_under(self) -> str:
        return f"{(self.reply_prefix or f'{self.prefix}/reply').rstrip('/')}/"

    def _tls(self) -> ssl.SSLContext:
        ca, cert, key = (
            (path := getattr(self, name)) and secret.locate(path, f"mqtt.{name}")
            for name in ("ca_file", "cert_file", "key_file")
        )
        reading = f"mqtt.ca_file {ca}"
        try:
            context = ssl.create_default_context(cafile=ca)
            if cert:
                reading = f"mqtt.cert_file {cert} with its unencrypted key"
                context.load_cert_chain(cert, key, password="")  # or OpenSSL would prompt for one
        except OSError as error:
            raise HabitError(f"cannot load {reading}, as PEM: {error.strerror}") from None
        return context


class Http(Section):
    listen: str = "127.0.0.1:8737"

    @field_validator("listen")
    @classmethod
    def _host_and_port(cls, listen: str) -> str:
        if not (found := re.fullmatch(r".+:(\d{1,5})", listen)) or int(found[1]) > 65535:
            raise ValueError("must be HOST:PORT")
        return listen


class HomeAssistant(Section):
    prefix: Topic = "homeassistant"
    operate: bool = False


class Token(Section):
    file: ConfigPath
    scopes: frozenset[Right] = Field(min_length=1)
    agents: frozenset[str] | None = Field(None, min_length=1)  # None is all


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class MentorSpec(Endpoint):
    timeout: float = Field(60, gt=0)


class Remote(Endpoint):
    server: Literal["openai", "llama-server", "vllm"] = "openai"
    adapters: bool = False
    adapters_dir: str | None = None  # where the server sees the data folder's `adapters`

    def path_there(self, adapter: Path) -> str:
        if not self.adapters_dir:
            return str(adapter)
        return "/".join([self.adapters_dir.rstrip("/"), *adapter.parts[-3:]])

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if self.adapters and self.server == "openai":
            raise ValueError('`adapters` needs server = "llama-server" or "vllm"')
        try:
            _ = urlsplit(self.url).port
        except ValueError as error:
            raise ValueError(f"url: {error}") from None
        return self
