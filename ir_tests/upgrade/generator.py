"""Seeded modules that call the barriers in every way that LLVM's grammar allows."""

import random

LEGACY = {
    "barrier0": ("void", []),
    "barrier.n": ("void", ["i32"]),
    "bar.sync": ("void", ["i32"]),
    "barrier": ("void", ["i32", "i32"]),
    "barrier.sync": ("void", ["i32"]),
    "barrier.sync.cnt": ("void", ["i32", "i32"]),
    "barrier0.popc": ("i32", ["i32"]),
    "barrier0.and": ("i32", ["i32"]),
    "barrier0.or": ("i32", ["i32"]),
}
_OTHERS = {
    "barrier.cta.sync.aligned.all": ("void", ["i32"]),
    "barrier.cta.sync.count": ("void", ["i32", "i32"]),
    "barrier.cta.red.popc.aligned.all": ("i32", ["i32", "i1"]),
    "barrier.cta.red.or.aligned.all": ("i1", ["i32", "i1"]),
    "barrier.cluster.arrive": ("void", []),
    "bar.warp.sync": ("void", ["i32"]),
}
_TYPES = LEGACY | _OTHERS
DECOY = "call void @llvm.nvvm.barrier0() decoy"
_TOP_LEVEL_DECOYS = [
    f"; {DECOY}",
    f'; an odd " quote: {DECOY}',
    f"/* {DECOY}\n  {DECOY}\n*/",
    f'@text = constant [{len(DECOY) + 2} x i8] c";{DECOY}\\00"',
    f'!note = !{{!9}}\n!9 = !{{!"two lines\n  {DECOY}\n"}}',
]
_FOOTER = """attributes #0 = { convergent nounwind }
attributes #1 = { "key"="%value" }
!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!0}
!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = distinct !DICompileUnit(language: DW_LANG_C, file: !2, emissionKind: LineTablesOnly)
!2 = !DIFile(filename: "k.cu", directory: ".")
!3 = !DISubroutineType(types: !{})
!4 = !{i32 0, i32 2}
!5 = !{i32 77}"""


def generate(seed, names=_TYPES):
    return _Generator(seed, list(names)).module()


class _Generator:
    def __init__(self, seed, names):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.oddness = self.pick([0, 0.05, 0.3])
        self.pointer = self.pick(["ptr", "i32*"])
        self.names = self.random.sample(names, self.random.randint(1, 9))
        self.nodes = []

    def module(self):
        parts = [self.function(index) for index in range(self.random.randint(1, 3))]
        parts += map(self.declaration, self.names)
        parts += self.random.sample(_TOP_LEVEL_DECOYS, self.random.randint(0, 3))
        self.random.shuffle(parts)
        text = "\n".join(['target triple = "nvptx64-nvidia-cuda"', *parts, _FOOTER, *self.nodes])
        return (text + self.pick(["", "\n"])).replace("\n", self.pick(["\n", "\n", "\r\n"]))

    def maybe(self, *choices):
        return self.pick(choices) if self.random.random() < 0.35 else ""

    def join(self, *tokens):
        """The tokens, with now and then a line break or a comment between two."""
        gaps = ["\n    ", "\t", f" ; {DECOY}\n", ' /* " */ ', "  "]
        text = ""
        for token in filter(None, tokens):
            gap = self.pick(gaps) if self.random.random() < self.oddness else " "
            is_tight = gap == " " and (token[0] in "(,)" or text.endswith("("))
            text += ("" if is_tight or not text else gap) + token
        return text

    def symbol(self, name):
        escaped = f"{name[:-1]}\\{ord(name[-1]):02X}"
        return self.maybe(f'@"llvm.nvvm.{name}"', f'@"llvm.nvvm.{escaped}"') or f"@llvm.nvvm.{name}"

    def declaration(self, name):
        result, types = _TYPES[name]
        parameters = [
            f"{t}{self.maybe(' noundef')}" + self.maybe(f' %".{i}"') for i, t in enumerate(types)
        ]
        head = "declare", self.maybe("dso_local"), result, self.symbol(name)
        tail = self.maybe("unnamed_addr", "local_unnamed_addr"), self.maybe("#0", "convergent")
        return self.join(*head, f"({', '.join(parameters)})", *tail) + self.maybe(" ; why")

    def node(self, text):
        self.nodes.append(f"!{10 + len(self.nodes)} = {text}")
        return f"!{9 + len(self.nodes)}"

    def function(self, index):
        scope = self.maybe("debug") and self.node(
            'distinct !DISubprogram(name: "k", file: !2, type: !3, unit: !1, '
            "spFlags: DISPFlagDefinition)"
        )
        self.values = {"i32": ["%0", "%x", '%"a; b"', "%nvsync.pred1"], "i1": ["%p"]}
        self.number = 2
        body = []
        for step in range(self.random.randint(1, 12)):
            body += self.call(self.pick(self.names), step, scope)
            if self.maybe("branch"):
                body.append(f"br label %{self.number}\n{self.number}: ; preds = %1")
                self.number += 1
        indent = self.pick(["\n  ", "\n\t"])
        statements = "".join(
            (" " if self.random.random() < self.oddness and ";" not in before else indent) + line
            for before, line in zip(["", *body], [*body, "ret void"], strict=True)
        )
        parameters = f'i32 %0, i32 %x, i32 %"a; b", i32 %nvsync.pred1, i1 %p, {self.pointer} %out'
        return f"define void @k{index}({parameters}) {scope and f'!dbg {scope} '}{{{statements}\n}}"

    def call(self, name, step, scope):
        result, types = _TYPES[name]
        value = self.pick([f"%v{step}", f'%".{step}"', f"%{self.number}", ""]) * (result != "void")
        arguments = []
        for kind in types:
            constants = ["0", "0", "1", "2", "64", "-1"] if kind == "i32" else ["true", "false"]
            operand = self.pick(self.pick([constants, self.values[kind]]))
            arguments += [",", kind, self.maybe("noundef"), operand]
        is_vote = name in ("barrier0.and", "barrier0.or")
        location = scope and self.node(f"!DILocation(line: {step + 1}, scope: {scope})")
        statement = self.join(
            *((value, "=") if value else ()),
            self.maybe("tail", "notail"),
            "call",
            self.maybe("range(i32 0, 2)", "noundef") * is_vote,
            result,
            self.maybe(f"({', '.join(types)})"),
            self.symbol(name),
            *("(", *arguments[1:], ")"),
            self.maybe("#0", "#1", "nounwind", '"key"="%value"'),
            self.maybe('[ "tag"(i32 %x) ]', *[""] * 3),
            location and f", !dbg {location}",
            self.maybe(", !srcloc !5", ", !range !4" * is_vote),
        )
        if result == "void":
            return [statement]
        used = value or f"%{self.number}"
        self.number += used[1:].isdigit()
        self.values[result].append(used)
        is_stored = result == "i32" and self.maybe("store")
        return [statement, f"store i32 {used}, {self.pointer} %out"][: 1 + bool(is_stored)]
