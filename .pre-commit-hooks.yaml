- id: nvsync-upgrade
  name: nvsync upgrade
  description: Rewrite the NVVM barrier calls in LLVM IR files. Choose the reader with --to in args.
  entry: nvsync upgrade --in-place
  language: python
  files: \.ll$
- id: nvsync-upgrade-check
  name: nvsync upgrade --check
  description: Fail if an LLVM IR file has barrier calls that nvsync upgrade would rewrite.
  entry: nvsync upgrade --check
  language: python
  files: \.ll$
