"""`unsmear serve`: the service and its dashboard."""

from urllib.parse import quote

import typer

from unsmear_cli.options import command, importing
from unsmear_service.settings import ServerSettings


@command()
def serve(settings: ServerSettings) -> None:
    """Run the service and its dashboard. Each option is also a variable, such as UNSMEAR_TOKEN."""
    with importing():
        from unsmear_service import server

    server.serve(settings, _announce)


def _announce(url: str, own_token: str | None) -> None:
    secret = "" if own_token is None else f"#token={quote(own_token)}"
    typer.echo(
        f"unsmear is serving. Ctrl+C stops it.\n"
        f"  Dashboard    {url}/{secret}\n"
        f"  API          {url}/docs\n"
        f"  Terminal     unsmear watch --url {url}"
    )
