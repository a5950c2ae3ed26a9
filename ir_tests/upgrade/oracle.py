"""LLVM's own upgrader as the judge. Nothing here uses the lexer under test."""

import re

from llvmlite import binding

_STRING_OR = r'"[^"]*"|'
_BARRIER_CALL = re.compile(
    r"(?:tail |musttail |notail )?call [^@\n]*?(\w+) (@llvm\.nvvm\.barrier\.cta[\w.]+)\((.*?)\)(.*)"
)


def parsed(text):
    """LLVM 22's print of the upgraded module, without what the two upgraders may differ in."""
    printed = str(binding.parse_assembly(text, binding.create_context()))
    printed = re.sub(_STRING_OR + r"\s*;.*", _keep_string, printed)
    printed = _BARRIER_CALL.sub(_bare_call, printed)
    printed = re.sub(r"(?m)^declare .*@llvm\.nvvm\.barrier\.cta.*", _bare_declaration, printed)
    groups = dict(re.findall(r"(?m)^attributes (#\d+) = (.*)", printed))
    nodes = dict(re.findall(r"(?m)^(!\d+) = (.*)", printed))
    printed = re.sub(r"(?m)^(?:attributes #|!\d).*", "", printed)
    printed = re.sub(_STRING_OR + r"#\d+", lambda match: groups.get(match[0], match[0]), printed)
    printed = re.sub(r"(?ms)^define .*?^}", lambda match: _number_values(match[0]), printed)
    lines = [line for line in printed.splitlines() if line]
    declarations = sorted(line for line in lines if line.startswith("declare "))
    return declarations + _number_nodes([x for x in lines if x not in declarations], nodes)


def barrier_names(text):
    """The barriers that the text declares, as LLVM reads them when kept from upgrading."""
    masked = text.replace("llvm.nvvm.bar", "kept.nvvm.bar")
    functions = binding.parse_assembly(masked, binding.create_context()).functions
    pattern = r"kept\.nvvm\.(?!bar\.warp|barrier\.cluster)(.*)"
    return {match[1] for f in functions if (match := re.match(pattern, f.name))}


def verify(text):
    binding.parse_assembly(text, binding.create_context()).verify()


def _keep_string(match):
    return match[0] if match[0].startswith('"') else ""


def _bare_declaration(match):
    return re.sub(r" (?:dso_local|(?:local_)?unnamed_addr)", "", match[0])


def _bare_call(match):
    result, name, arguments, rest = match.groups()
    location = "".join(re.findall(r", !dbg !\d+", rest))
    return f"call {result} {name}({arguments.replace(' noundef', '')}){location}"


def _number_values(function):
    numbers = {}
    function = re.sub(r'(?m)^([-\w$.]+|"[^"]*"):', r"%\1:", function)
    pattern = r'%(?:[-\w$.]+|"[^"]*")|"[^"]*"'

    def number(match):
        return _keep_string(match) or f"%{numbers.setdefault(match[0], len(numbers))}"

    return re.sub(pattern, number, function)


def _number_nodes(lines, nodes):
    """Appends the metadata that the lines reach, numbered in the order in which it is met."""
    numbers, done = {}, []

    def number(match):
        if match[0] in nodes and match[0] not in numbers:
            numbers[match[0]] = f"!{len(numbers)}"
            lines.append(nodes[match[0]])
        return numbers.get(match[0], match[0])

    while len(done) < len(lines):
        done.append(re.sub(_STRING_OR + r"!\d+", number, lines[len(done)]))
    return done
