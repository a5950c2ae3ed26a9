"""From IR to PTX to a cubin, with diagnostics and a cache.

`llvm` and `nvidia` hold the native tools and run only in worker processes. All else runs in the
caller, starting from `pipeline.build`.
"""
