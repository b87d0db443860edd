"""How much ptxemu accepts. Each limit lies above what compilers produce, and past it comes a quick refusal."""

# The text of a module.
MAX_SOURCE_BYTES = 16 << 20
# Braces, brackets, parentheses and operators open at once. Low enough that a walk of the syntax tree may recurse.
MAX_NESTING = 100
# Characters in one number. The exact decimal expansion of a double has up to 1,076.
MAX_NUMBER_LENGTH = 2000
# Errors reported for one module.
MAX_ERRORS = 20
