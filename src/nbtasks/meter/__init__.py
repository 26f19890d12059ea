"""What model requests cost, and the scope that they are counted in."""


def install() -> None:
    """Meter model requests from now on, and let threads inherit the scope. Each scope calls it."""
    from nbtasks.meter.patching import patch_libraries  # Hooks use this package only for prices.

    patch_libraries()
