"""Where sessions are kept."""

from pathlib import Path

from platformdirs import user_data_path

from unsmear_service.stores.base import Store, volatile
from unsmear_service.stores.sqlite import SqliteStore
from unsmear_service.stores.sqlite_file import IN_MEMORY

_SQLITE = "sqlite:///"


def store_at(url: str | None, allow_volatile: bool = False) -> Store:
    """The store that `url` names, or SQLite in the user's data folder. One that may lose sessions must be allowed."""
    if url is None:
        return SqliteStore(user_data_path("unsmear", appauthor=False) / "sessions.db")
    if url == _SQLITE + IN_MEMORY:
        if not allow_volatile:
            raise volatile(f"{url} loses every session when the server stops: name a file")
        return SqliteStore(None)
    if url.startswith(_SQLITE) and url != _SQLITE:
        # To SQLite, a relative name that starts with `file:` may be a URI, which can also ask for memory.
        return SqliteStore(Path(url.removeprefix(_SQLITE)).expanduser().absolute())
    if url.startswith(("redis://", "rediss://")):
        try:
            from unsmear_service.stores.redis import RedisStore
        except ModuleNotFoundError:
            raise ValueError("a Redis or Valkey store needs the extra: pip install 'unsmear[cluster]'") from None
        return RedisStore(url, allow_volatile)
    raise ValueError("the store is given as sqlite:///FILE or redis://HOST:PORT")
