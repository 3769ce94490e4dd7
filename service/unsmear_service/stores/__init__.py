"""Where sessions are kept."""

from pathlib import Path

from platformdirs import user_data_path

from unsmear_service.stores.base import Store
from unsmear_service.stores.sqlite import SqliteStore

_SQLITE = "sqlite:///"


def store_at(url: str | None) -> Store:
    """The store that `url` names, or SQLite in the user's data folder."""
    if url is None:
        return SqliteStore(user_data_path("unsmear", appauthor=False) / "sessions.db")
    if url.startswith(_SQLITE) and url != _SQLITE:
        return SqliteStore(Path(url.removeprefix(_SQLITE)).expanduser())
    if url.startswith(("redis://", "rediss://")):
        try:
            from unsmear_service.stores.redis import RedisStore
        except ModuleNotFoundError:
            raise ValueError("a Redis or Valkey store needs the extra: pip install 'unsmear[cluster]'") from None
        return RedisStore(url)
    raise ValueError("the store is given as sqlite:///FILE or redis://HOST:PORT")
