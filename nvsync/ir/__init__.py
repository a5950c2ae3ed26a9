"""The one reader of LLVM IR. It reads only what LLVM 22 prints, where each thing has one spelling.

    module = IrModule(str(llvm_module), "kernel.ll")
    for function in module.definitions:
        for instruction in function.instructions:
            if instruction.opcode == "store" and instruction.pointer.type.space == 3:
                instruction.insert_after("fence seq_cst")
    text = str(module)

A body, and then each instruction, is parsed when it is first asked about. What no pass edits is
printed back as it was read.
"""

from nvsync.ir.cfg import Cfg, Loop
from nvsync.ir.functions import BasicBlock, IrFunction
from nvsync.ir.instructions import IrInstruction
from nvsync.ir.module import IrModule
from nvsync.ir.operands import InlineAsm
from nvsync.ir.types import Type
from nvsync.ir.values import Constant, IrParameter, IrSymbol, IrVariable, Value
from nvsync.upgrader.quoting import quote, unquote

__all__ = [
    "BasicBlock",
    "Cfg",
    "Constant",
    "InlineAsm",
    "IrFunction",
    "IrInstruction",
    "IrModule",
    "IrParameter",
    "IrSymbol",
    "IrVariable",
    "Loop",
    "Type",
    "Value",
    "parameter_names",
    "quote",
    "unquote",
]


def parameter_names(text: str, kernel: str) -> list[str]:
    """The names of a function's parameters in printed IR, such as a binary's. Some are numbers."""
    function = IrModule(text).functions.get(kernel)
    return [parameter.name for parameter in function.parameters] if function else []
