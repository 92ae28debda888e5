"""How code written for one world is batched, differentiated and compiled.

`call.py` is the entry, and `build.py` runs the passes in order. docs/compiler.md has the stages and the terms.
"""
