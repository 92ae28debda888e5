"""How code written for one world is batched, differentiated and compiled. No physics lives here; see docs/compiler.md."""
