"""Damages modules at random. For a long run: python -m ir_tests.upgrade.fuzz FIRST_SEED COUNT"""

import faulthandler
import random
import re
import sys

import nvsync
from ir_tests.upgrade.generator import generate
from nvsync.target import DIALECTS
from nvsync.upgrader.lexer import Lexer

_ASM = 'call void asm sideeffect "bar.sync $0, 64;", "r,~{memory}"(i32 %x) #0'
_FRAGMENTS = [
    *'"";@%!#\\(){}[]<>,=:*\0\r\n\t \xff\x85',
    *("/*", "*/", "\\22", "...", "call ", "declare ", "define ", "invoke ", "musttail ", "i1 "),
    *("i32 ", "void ", "asm ", "9" * 5000, "%nvsync.vote1", ", !dbg ", f"\n{_ASM}\n"),
    *("@llvm.nvvm.barrier0", "@llvm.nvvm.barrier0.and(", "; CHECK: llvm.nvvm.barrier0"),
]


def damaged(seed):
    rng = random.Random(seed)
    text = generate(rng.randrange(10**6)).replace("ret void", f"{_ASM}\n  ret void")
    if rng.random() < 0.3:
        text = nvsync.upgrade(text, to=rng.choice(DIALECTS)).text
    for _ in range(rng.choice([1, 1, 2, 5])):
        # Most of the damage falls where the upgrader looks.
        places = [match.start() for match in re.finditer("llvm.nvvm|asm", text)] or [0]
        start = max(0, rng.choice(places) + rng.randint(-40, 70))
        source = rng.randrange(len(text) + 1)
        insert = rng.choice(["", rng.choice(_FRAGMENTS), text[source : source + rng.randrange(60)]])
        end = start + rng.choices([0, 1, rng.randrange(30), len(text)], [10, 5, 5, 1])[0]
        text = text[:start] + insert + text[end:]
    return text


def check(seed):
    """Whether the damaged module was accepted. Anything but a located InputError is a bug."""
    text = damaged(seed)
    check_lexer(text)
    try:
        result = nvsync.upgrade(text.encode("latin-1"), to=DIALECTS[seed % 4], asm=seed % 3 == 0)
    except nvsync.InputError as error:
        assert 1 <= error.location.line <= text.count("\n") + 1 and error.location.column >= 1
        return False
    assert bool(result.diff()) == result.changed == (result.data != result.source.data)
    return True


def check_lexer(text):
    """Searching and reading backwards must agree with reading every token from the start."""
    lexer = Lexer(text)
    tokens = list(lexer.tokens())
    found = [match.start() for match in lexer.find(re.compile("@"))]
    assert found == [token.start for token in tokens if token.text[0] == "@"]
    assert list(lexer.tokens_before(len(text))) == tokens[::-1]


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    accepted = 0
    for seed in range(first, first + count):
        faulthandler.dump_traceback_later(20, exit=True)
        try:
            accepted += check(seed)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    print(f"{count} modules: {accepted} accepted, the others refused with a location")
