"""The one PTX reader, with an entry for each use.

`asm.read_asm` reads inline asm, `signatures.read_signatures` the kernels' headers alone, and
`module.read_module` a whole file, into the classes of `model`. `text` finds single things in
PTX that may be malformed; `edits` and `normal_form` rewrite such text.
"""
