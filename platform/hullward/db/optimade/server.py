"""The OPTIMADE server, on optimade-python-tools."""

import ipaddress
import tempfile
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from optimade.server.config import ServerConfig
from optimade.server.create_app import create_app
from optimade.server.entry_collections import mongo
from pymongo.errors import OperationFailure
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from hullward.db.connection import database, explain
from hullward.db.optimade.entries import ENTRIES, FIELDS, refresh_entries
from hullward.progress import log
from hullward.version import VERSION

_STAND_IN_URI = "mongodb://hullward.invalid"


def serve(host: str, port: int) -> None:
    """Bring the entries up to date, and answer until interrupted."""
    try:
        log.info("%d new or changed entries", refresh_entries())
    except OperationFailure as error:
        log.warning("Serving the entries as an account that may write last left them, as %s", explain(error))
    with tempfile.TemporaryDirectory() as logs:
        uvicorn.run(_application(host, Path(logs)), host=host, port=port)


def _application(host: str, logs: Path) -> FastAPI:
    opened = database()
    config = ServerConfig(
        database_backend="mongodb",
        mongo_uri=_STAND_IN_URI,
        mongo_database=opened.name,
        insert_test_data=False,
        structures_collection=ENTRIES,
        references_collection="optimade_references",
        links_collection="optimade_links",
        provider={
            "name": "hullward",
            "description": "Structures and energies in a hullward database",
            "prefix": "hullward",
        },
        implementation={"name": "hullward", "version": VERSION},
        provider_fields={"structures": FIELDS},
        aliases={},
        length_aliases={},
        log_dir=logs,
        log_level="warning",
    )
    # Left to make its own client, the library would write the URI, password and all, to its log.
    mongo._CLIENTS["mongodb", config.mongo_uri] = opened.client
    application = create_app(config)
    if host == "localhost" or _is_loopback(host):
        # By default any web page that the user opens could read the server through their browser.
        application.user_middleware = [m for m in application.user_middleware if m.cls is not CORSMiddleware]
        application.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", host, f"[{host}]"])
    return application


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
