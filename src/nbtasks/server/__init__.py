"""An HTTP API and dashboard. Needs the `server` extra."""

from nbtasks.core.errors import missing_extra

try:
    import starlette  # noqa: F401
except ImportError:
    raise missing_extra("nbtasks.server", "server") from None

from nbtasks.server.app import create_app

__all__ = ["create_app"]
