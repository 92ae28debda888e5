"""How code written for one world is batched, differentiated and compiled. See docs/compiler.md."""
