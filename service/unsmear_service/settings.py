"""The server's settings. Each is an option of `unsmear serve` and a variable with the prefix UNSMEAR_."""

import ipaddress
import re
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


class ServerSettings(BaseSettings):
    """Where the service listens, whom it lets in, and where it keeps sessions."""

    model_config = SettingsConfigDict(env_prefix="UNSMEAR_", env_ignore_empty=True, frozen=True)

    host: str = Field("127.0.0.1", min_length=1, description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port; 0 takes a free one.")
    store: str | None = Field(
        None, repr=False, description="sqlite:///FILE or redis://HOST:PORT. By default, SQLite in your data folder."
    )
    allow_volatile_store: bool = Field(False, description="Use a store even if a crash or a restart may lose sessions.")
    token: str | None = Field(
        None, repr=False, description="The bearer token. A server that others can reach makes one if none is given."
    )
    allowed_hosts: str | None = Field(
        None, description="Names by which clients reach this server, with commas between."
    )
    allowed_origins: str | None = Field(
        None, description="Other sites whose pages may use it, such as https://lab.example."
    )
    max_sessions: int = Field(10_000, ge=1, description="The most sessions in the store.")
    max_viewers: int = Field(1000, ge=1, description="The most viewers on this node.")
    max_kernels: int = Field(64, ge=1, description="The most kinds of equalizer that clients may have compiled.")
    idle_seconds: float = Field(60, gt=0, description="How long an unused session stays in memory.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least level to log.")

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: str | None) -> str | None:
        if token is not None and not re.fullmatch("[!-~]+", token):
            raise ValueError("use ASCII letters, digits and punctuation, with no spaces")
        return token

    @property
    def is_private(self) -> bool:
        """Whether it is for this machine alone. Another's name among those allowed shows that a proxy leads here."""
        allowed = [*listed(self.allowed_hosts), *listed(self.allowed_origins)]
        return all(map(is_loopback, [self.host, *map(name_in, allowed)]))


def is_loopback(name: str) -> bool:
    """Whether a name or an address can only be this machine's own."""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def name_in(address: str) -> str:
    """The name in a Host or an Origin, without its scheme and port."""
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def listed(text: str | None) -> list[str]:
    """The entries of a setting that is written with commas."""
    return [entry.strip().lower().rstrip("/") for entry in (text or "").split(",") if entry.strip()]
