"""Turns a hang into an error that names the wait.

With the watchdog on, every mbarrier, flag and grid wait that the builders emit is bounded in time.
One that expires writes a report to host memory and traps. With it off, nothing is emitted.
"""

from nvsync.ops.watchdog_record import Expiry, WatchdogError, decode
from nvsync.protocols.watchdog import check, enable, start
from nvsync.runtime.watchdog import Record, attach

__all__ = ["Expiry", "Record", "WatchdogError", "attach", "check", "decode", "enable", "start"]
