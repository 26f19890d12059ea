"""The `nbtasks` program."""

import gc
import sys


def main(argv: list[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    arguments = sys.argv[1:] if argv is None else list(argv)
    # The hook runs at every tool call, so it loads nothing that it does not use.
    if arguments[:1] == ["hook"] and arguments[1:] not in (["-h"], ["--help"]):
        from nbtasks.claude_code.hook import main as hook

        return hook(arguments[1:])
    try:
        # Collecting garbage during imports and at exit frees nothing, and takes a tenth of a run.
        gc.disable()
        try:
            from nbtasks.commands.dispatch import dispatch
        finally:
            if argv is None:
                gc.freeze()
            gc.enable()
        code = dispatch(arguments)
        if argv is None:
            gc.freeze()  # Also what the command itself imported, such as pandas.
        return code
    except KeyboardInterrupt:
        return 130
