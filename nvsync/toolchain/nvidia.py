"""NVIDIA's assemblers, from PTX to a cubin. Runs only in a worker."""

from __future__ import annotations

from cuda.bindings import nvjitlink


def link(texts: list[str], arch: str) -> tuple[bytes | None, str]:
    options = [f"-arch={arch}", "-no-cache", "-verbose"]
    handle = nvjitlink.create(len(options), options)
    cubin = None
    try:
        for index, text in enumerate(texts):
            data = text.encode()
            nvjitlink.add_data(handle, nvjitlink.InputType.PTX, data, len(data), f"{index}.ptx")
        nvjitlink.complete(handle)
        buffer = bytearray(nvjitlink.get_linked_cubin_size(handle))
        nvjitlink.get_linked_cubin(handle, buffer)
        cubin = bytes(buffer)
        log = bytearray(nvjitlink.get_info_log_size(handle))
        nvjitlink.get_info_log(handle, log)
    except nvjitlink.nvJitLinkError:
        log = bytearray(nvjitlink.get_error_log_size(handle))
        nvjitlink.get_error_log(handle, log)
    nvjitlink.destroy(handle)
    return cubin, log.rstrip(b"\0").decode(errors="replace")
