"""The optional features, and how to install each."""

from nbtasks.core.errors import MissingExtra

# For each extra: its modules, and the requirement that brings each.
EXTRAS = {
    "lab": {"jupyterlab": "jupyterlab>=4.2", "matplotlib": "matplotlib>=3.8"},
    "mcp": {"mcp": "mcp>=2"},
    "postgres": {"psycopg": "psycopg[binary]>=3.2"},
    "server": {"starlette": "starlette>=0.40", "uvicorn": "uvicorn>=0.30"},
}


def install_command(extra: str) -> str:
    # Names the packages, since `pip install nbtasks[...]` could fetch an unrelated project.
    return "pip install " + " ".join(f'"{wanted}"' for wanted in EXTRAS[extra].values())


def missing_extra(feature: str, extra: str) -> MissingExtra:
    return MissingExtra(f"{feature} needs the '{extra}' extra. Run: {install_command(extra)}")
