"""How much ptxemu accepts. Each limit lies above what compilers produce, and past it comes a quick refusal."""

# The text of a module.
MAX_SOURCE_BYTES = 16 << 20
# Braces, brackets, parentheses and operators open at once. Low enough that a walk of the syntax tree may recurse.
MAX_NESTING = 100
# Characters in one number. The exact decimal expansion of a double has up to 1,076.
MAX_NUMBER_LENGTH = 2000
# Errors reported for one module.
MAX_ERRORS = 20

# Names that one `%r<N>` may declare, and that one range of variables may. Only registers in use take any room.
MAX_REGISTER_RANGE = 1 << 24
MAX_VARIABLE_RANGE = 1 << 12
# Variables that all the ranges of one module declare together.
MAX_RANGED_VARIABLES = 1 << 15
MAX_DIMENSIONS = 32
# Bytes of one module's `.global` variables together. The other spaces have the hardware's limits.
MAX_GLOBAL_BYTES = 16 << 30
MAX_CONST_BYTES = 64 << 10
MAX_LOCAL_BYTES = 512 << 10
MAX_ALIGNMENT = 1 << 16
# Stack for each thread of a kernel that recurses or uses `alloca`, beyond its variables. A call takes 16 bytes or more.
STACK_BYTES = 64 << 10
# A thread's stack on a GPU: the CUDA driver's default.
GPU_STACK_BYTES = 1 << 10

# Allocations that a device holds at once, and views of one array that keep their addresses.
MAX_ALLOCATIONS = 1_000_000
MAX_VIEWS = 1 << 16
# Bytes that `malloc` hands out before it returns null: the CUDA driver's default.
HEAP_BYTES = 8 << 20
# What one launch may print, in bytes and in threads' calls. A GPU's buffer would have overflowed long before.
MAX_PRINTED_BYTES = 16 << 20
MAX_PRINTF_CALLS = 1 << 18

# Registers that one function uses. Each takes up to 256 bytes in every resident warp.
MAX_REGISTERS_IN_USE = 1 << 17
# Bytes of registers that the calls in progress of one cluster may hold.
MAX_CALL_REGISTER_BYTES = 1 << 30
# Bytes of registers and local variables of all the blocks that run at once.
MAX_RESIDENT_BYTES = 4 << 30
# The disk cache. The entries that were used longest ago make way.
MAX_CACHE_BYTES = 256 << 20

# The files of one link, an archive's members included, and their text together.
MAX_LINKED_FILES = 4096
MAX_LINKED_BYTES = 256 << 20
# One fatbin's entries, each for an architecture, and what one of them may unpack to.
MAX_FATBIN_ENTRIES = 256
MAX_UNPACKED_BYTES = 64 << 20

# What a program may pass to one call: an image or its file, a name or a path, and an array of handles or numbers.
MAX_IMAGE_BYTES = 2 << 30
MAX_STRING_BYTES = 1 << 20
MAX_ARRAY_LENGTH = 1 << 22
# Graphs within graphs, and the nodes of one that is copied into another.
MAX_GRAPH_NESTING = 64
MAX_CHILD_GRAPH_NODES = 1 << 16
# For cuBLAS: products in one call, and elements of a vector whose step is 0.
MAX_BATCH = 1 << 20
MAX_REPEATS = 1 << 25

# The debugger: characters in an expression, bytes in its value for one lane, and elements that one `x` shows.
MAX_EXPRESSION_LENGTH = 500
MAX_VALUE_BYTES = 1 << 20
MAX_SHOWN_ELEMENTS = 1 << 20
