"""The optional features, what each needs, and how to install it."""

from nbtasks.core.errors import MissingExtra

EXTRAS = {
    "lab": ("jupyterlab>=4.2", "matplotlib>=3.8"),
    "mcp": ("mcp>=1.21.1",),
    "postgres": ("psycopg[binary]>=3.2.1",),
    "server": ("starlette>=0.40", "uvicorn>=0.31.1"),
}


def install_command(extra: str) -> str:
    # Names the packages, since `pip install nbtasks[...]` could fetch an unrelated project.
    return "pip install " + " ".join(f'"{wanted}"' for wanted in EXTRAS[extra])


def missing_extra(feature: str, extra: str) -> MissingExtra:
    return MissingExtra(f"{feature} needs the '{extra}' extra. Run: {install_command(extra)}")


class WithoutPandas:
    """An import hook for our helper processes: Arrow loads pandas if it can, doubling memory."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This process does without pandas.", name=name)
