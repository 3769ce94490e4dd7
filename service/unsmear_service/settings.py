"""The server's settings. Each is an option of `unsmear serve` and a variable with the prefix UNSMEAR_."""

import ipaddress
import re
from typing import Literal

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
    token: str | None = Field(
        None,
        repr=False,
        description="The bearer token. Beyond loopback one is made if none is given.",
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
    def is_loopback(self) -> bool:
        """Whether only this machine can connect."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def listed(text: str | None) -> list[str]:
    """The entries of a setting that is written with commas."""
    return [entry.strip().lower().rstrip("/") for entry in (text or "").split(",") if entry.strip()]
