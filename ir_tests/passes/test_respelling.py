"""However a module is spelt, it gives the same PTX and the same warnings."""

import random
import re

import pytest

from ir_tests.passes.test_robustness import SAMPLE
from ir_tests.passes.tools import generate
from ir_tests.support import shared_files

TOKEN = re.compile(r';[^\n]*|(?:[c!@%$]?"[^"]*"|\.\.\.|[-+\w$.%@!#]+):?|\S')
ALIASES = {"i1": "%a.bit", "i32": "%a.word", "i64": '%"a long"', "float": "%a.real"}
HEADER = ("target", "triple", "datalayout", "source_filename", "=")


def with_aliases(tokens, rng):
    start = next(i for i, token in enumerate(tokens) if token not in HEADER and token[0] != '"')
    defined = [word for kind, alias in ALIASES.items() for word in (alias, "=", "type", kind)]
    rest = [ALIASES.get(token, token) if rng.random() < 0.5 else token for token in tokens[start:]]
    return [*tokens[:start], *defined, *rest]


def with_quotes(tokens, rng):
    def quoted(token):
        name = re.fullmatch(r"([%@])([-a-zA-Z$._][-\w$.]*)", token)
        if not name or rng.random() < 0.5:
            return token
        letters = (f"\\{ord(c):02X}" if rng.random() < 0.1 else c for c in name[2])
        return f'{name[1]}"{"".join(letters)}"'

    return list(map(quoted, tokens))


def with_other_numbers(tokens, rng):
    """Metadata and attribute groups in another order, and values with gaps."""
    numbers = sorted({int(token[1:]) for token in tokens if re.fullmatch(r"[!#]\d+", token)})
    shuffled = dict(zip(numbers, rng.sample(range(3 * len(numbers)), len(numbers)), strict=True))
    result, entry, in_header = [], 0, False
    for token in tokens:
        if token in ("define", "declare"):
            entry, in_header = 0, True
        elif token == "{":
            in_header = False
        elif re.fullmatch(r"[!#]\d+", token):
            token = f"{token[0]}{shuffled[int(token[1:])]}"
        elif number := re.fullmatch(r"(%?)(\d+)(:?)", token) if {"%", ":"} & set(token) else None:
            entry += in_header  # The entry block takes the number after the last parameter's.
            if int(number[2]) > entry:
                token = f"{number[1]}{3 * int(number[2])}{number[3]}"
        result.append(token)
    return result


def joined(tokens, rng):
    pieces = []
    for token, following in zip(tokens, [*tokens[1:], "\n"], strict=True):
        gaps = [" ", "\t", "  ", "\n", "\r\n", ' ; "noalias call\n', " /* define @f( */ "]
        touches = token[-1] in "()[]{},=*" or following[0] in "()[]{},=*"
        pieces += (token, "" if touches and rng.random() < 0.7 else rng.choice(gaps))
    return "".join(pieces)


def respelt(text, seed):
    rng = random.Random(seed)
    tokens = [token for token in TOKEN.findall(text) if token[0] != ";"]
    for respell in (with_other_numbers, with_aliases, with_quotes):
        tokens = respell(tokens, rng)
    return joined(tokens, rng)


def outcome(text):
    binary = generate(text, "sm_100a" if "tcgen05" in text else "sm_90a")
    return binary.ptx, [re.sub(r" \(IR line.*|%\d+", "", each.message) for each in binary.warnings]


@pytest.mark.parametrize("seed", range(20))
def test_a_module_with_every_repair(seed):
    assert outcome(respelt(SAMPLE, seed)) == outcome(SAMPLE)


@pytest.mark.parametrize("path", shared_files("corpus/compilers/*.ll"))
def test_real_compilers_output(path):
    text = path.read_text()
    assert outcome(respelt(text, path.name)) == outcome(text)
