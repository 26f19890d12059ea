"""The old place of `reply_cost`, until `agents/metering.py` imports it from the meter."""

from nbtasks.meter.prices import reply_cost

__all__ = ["reply_cost"]
