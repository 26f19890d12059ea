"""How much one log may ask of the reader."""

MIB = 1 << 20

# One line, or one JSON document that spans lines.
RECORD_BYTES = 320 * MIB
# Real logs shrink 5 to 20 times. A file that unpacks to more than this ratio may do so only up to
# this size, and this many lines and objects.
DECOMPRESSED_RATIO = 200
DECOMPRESSED_BYTES = 384 * MIB
DECOMPRESSED_PIECES = 300_000
# The depth that a task tool's input and result are kept to.
KEPT_DEPTH = 6
# Past this many, a file's problems are counted. If nothing in it was a log record, it is given up.
PROBLEMS_PER_FILE = 1000
PROBLEMS_BEFORE_GIVING_UP = 100_000
PROMPT_CHARACTERS = 20_000
SUMMARY_CHARACTERS = 200
# More than any reply can use, and small enough that sums stay exact.
TOKENS_PER_REPLY = 10**10
