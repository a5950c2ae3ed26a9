"""What a compile checks and repairs in IR before LLVM optimises it."""
