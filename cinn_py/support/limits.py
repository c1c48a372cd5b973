"""How large a program may be. Real models are far smaller; a damaged file that claims more is refused at once."""

PROGRAM_BYTES = 256 << 20
"""The size of a program file, without its weights."""
OPS = 200_000
NESTING = 32
"""The depth of nested branches and loops."""
RANK = 64
"""The axes of a tensor, as in NumPy."""
EXTENT = 2**63 - 1
ARCHIVE_EXPANSION = 100
"""How many times its own size an archive may unpack to, beyond `PROGRAM_BYTES`."""
