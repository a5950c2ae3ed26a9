"""The host's own load or store, which a guard has caught."""

from __future__ import annotations

from nvsync.hosts.cuda.call import Call
from nvsync.hosts.cuda.modelling import models
from nvsync.hosts.cuda.stand_in import FAULT
from nvsync.simulator.tasks import HOST_CODE


@models(FAULT, gives_error=False)
def check_access(call: Call, address: int, writes: int) -> int:
    """Whether the page is ours. To the checker the access is a copy that the host waits for."""
    process, driver = call.process, call.driver
    if not process.allocations.is_shared(address):
        return False
    process.guards.open_page(call.wire, address)
    if process.guards.host_may_be_ordered or not process.allocations.holding(address):
        process.run_what_can_end()
        return True
    stream = process.host_stream
    if writes:
        driver.copy(address, address, 1, stream=stream, call=HOST_CODE, location=call.location)
    driver.read(address, 1, stream=stream, call=HOST_CODE, location=call.location)
    return True
