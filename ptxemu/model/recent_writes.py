"""What a seeded launch remembers, so that a strong load can return an old value. See `machine/memory/staleness.py`."""

from ptxemu.jit import POINTER, U32, U64, Field, Records, Struct

WORDS_REMEMBERED = 1 << 14
DOMAINS_KEPT_APART = 1 << 12
SCOPES = ("cta", "cluster", "gpu")


class WrittenWord(Struct):
    """The last write to four bytes."""

    address = Field(POINTER)
    next = Field(U64)  # the number of an older word with the same hash
    writer = Field(U64)  # a warp, numbered through the launch
    time = Field(U64)
    seen = Field(U64)  # a bit for each domain that has read it, by a hash
    old = Field(U32)


class RecentWrites(Struct):
    clock = Field(U64)
    certain_until = Field(U64)  # all threads see the writes up to this time
    count = Field(U64)  # words are numbered from 1, and the newest lie in a ring
    words = Records(WrittenWord, WORDS_REMEMBERED)
    newest = Field(U64, WORDS_REMEMBERED)  # for each hash
    # For each scope and domain, when one of its threads last made a strong read or released, and what it has acquired
    observed = Field(U64, len(SCOPES) * DOMAINS_KEPT_APART)
    released = Field(U64, len(SCOPES) * DOMAINS_KEPT_APART)
    acquired = Field(U64, len(SCOPES) * DOMAINS_KEPT_APART)
