"""Puts a syntax error in the terms of the mistake that was probably made.

Each function below knows one kind of mistake, and returns None for any other. The first that answers is taken.
"""

import itertools
import re
import unicodedata

from ptxemu.base.errors import AssemblyError, did_you_mean
from ptxemu.base.source import Position
from ptxemu.base.text import UNDECODABLE
from ptxemu.syntax import nodes
from ptxemu.syntax.builder import is_like_label
from ptxemu.syntax.constants import malformed_number
from ptxemu.syntax.failure import CLOSER_OF, Diagnosis, Failure, rest_of_line, starts_statement
from ptxemu.syntax.lexer import END, STRAY, UNCLOSED_COMMENT, Token
from ptxemu.syntax.named_constants import constant_hint

_NAMES = ("NAME", "DOTTED_NAME")
_VALUES = (*_NAMES, "NUMBER", "NUMBER_LIST", "STRING", "WARP_SZ")
_TERMINALS_IN_WORDS = {"NAME": "a name", "NUMBER": "a number", "STRING": "a string in quotes", "WORD": "a directive"}
_DECLARING_WORDS = (".reg", ".param", ".local", ".shared", ".global", ".const", ".visible", ".extern", ".weak")

_OTHER_LANGUAGES = {
    r"__global__|__device__|#include": "this looks like CUDA C++: compile it with `nvcc -ptx`",
    r"target triple|target datalayout": "this looks like LLVM IR: compile it with `llc -march=nvptx64`",
    r"code for sm_\d|\.headerflags": "this looks like SASS, a GPU's own code: `cuobjdump -ptx` prints the PTX instead",
    r"\0": "this looks like a binary file, and PTX is text",
}

# Characters that word processors and web pages put in the place of ASCII, other than spaces.
_QUOTES, _DASHES = "\u201c\u201d\u201e\u2018\u2019", "\u2010\u2011\u2013\u2014\u2212"
_LOOKALIKES = dict.fromkeys(_QUOTES, '"') | dict.fromkeys(_DASHES, "-")

_PLACES = {
    ".version": "a module has one `.version`, at its start",
    ".target": "`.target` belongs right after `.version`",
    ".address_size": "`.address_size` belongs right after `.target`",
    ".file": "`.file` belongs outside any function",
    ".alias": "`.alias` belongs outside any function",
    ".section": "`.section` belongs outside any function",
    ".loc": "`.loc` belongs inside a function",
    ".loc_intermediate": "`.loc_intermediate` belongs inside a function",
    ".nv_intermediate_source_section": "`.nv_intermediate_source_section` belongs outside any function",
    ".branchtargets": "`.branchtargets` belongs inside a function, after a label that names it",
    ".calltargets": "`.calltargets` belongs inside a function, after a label that names it",
    ".callprototype": "`.callprototype` belongs inside a function, after a label that names it",
}


def diagnose(failure: Failure) -> Diagnosis:
    for mistake in (
        _no_version,
        _semicolon_as_comment,
        _stray_character,
        _directive_without_dot,
        _header_out_of_order,
        _body_not_closed,
        _outside_any_function,
        _statement_runs_on,
        _misplaced_directive,
        _misspelt_directive,
        _malformed_word,
        _arithmetic_on_names,
        _extra_comma,
        _bracket_not_closed,
        _malformed_heading,
        _missing_comma,
    ):
        if diagnosis := mistake(failure):
            return diagnosis
    return _unexpected(failure)


def _error(message: str, at: Position, hint: str | None = None, *, fatal: bool = False) -> Diagnosis:
    return Diagnosis(AssemblyError(message, at, hint=hint), fatal)


def _ends_value(token: Token) -> bool:
    return token.type in _VALUES or token.text in (")", "]", "}", ">")


# The file as a whole


def _no_version(failure: Failure) -> Diagnosis | None:
    text = failure.source.text
    if failure.in_statements or re.search(r"(?m)^version\b|\.version\b", text):
        return None
    guesses = (hint for pattern, hint in _OTHER_LANGUAGES.items() if re.search(pattern, text))
    hint = next(guesses, "begin with the three lines `.version 8.0`, `.target sm_90` and `.address_size 64`")
    message = "a module must begin with `.version`" if text.strip() else "the file is empty"
    return _error(message, Position(1, 1), hint)


def _header_out_of_order(failure: Failure) -> Diagnosis | None:
    token = failure.token
    in_header = not failure.open_block and not failure.earlier
    if in_header and token.text == ";" and (not failure.in_statements or not failure.before):
        return _error("`.version`, `.target` and `.address_size` take no `;`", token.at, "remove it")
    if failure.in_statements:
        return None
    if not failure.before:
        return _error(
            f"a module must begin with `.version`, not {token.quoted}", token.at, "only comments may come first"
        )
    if failure.previous.type == "NUMBER" and not any(each.text == ".target" for each in failure.before):
        return _error("`.target` must follow `.version`", token.at, "add a line such as `.target sm_90`")
    return None


def _stray_character(failure: Failure) -> Diagnosis | None:
    token = failure.token
    if token.type == UNCLOSED_COMMENT:
        return _error("this comment is never closed", token.at, "end it with `*/`", fatal=True)
    if token.type != STRAY:
        return None
    rest = rest_of_line(failure.source, token.at)
    message, hint = f"{token.quoted} has no meaning in PTX", None
    if token.text == '"':
        message, hint = "this string is never closed", 'end it with `"` on the same line'
    elif directive := re.match(r"#\s*(include|define|undef|if|ifdef|ifndef|elif|else|endif|pragma|error)\b", rest):
        message = f"`#{directive[1]}` is a line for the C preprocessor, which neither ptxemu nor ptxas runs"
        hint = (
            'write `.pragma "...";`' if directive[1] == "pragma" else "expand the file first: `cpp -P in.ptx out.ptx`"
        )
    elif token.text == "#":
        hint = "write a number without `#`" if re.match(r"#-?\d", rest) else "a comment starts with `//`"
    elif token.text == "`":
        message, hint = "a backtick has no meaning in PTX", "remove the Markdown fence around the code"
    elif not (token.text.isascii() and token.text.isprintable()):
        message, hint = foreign_character(token.text)
    return _error(message, token.at, hint, fatal=True)


def foreign_character(character: str) -> tuple[str, str]:
    """A message and a hint."""
    if character == UNDECODABLE:
        return "found a byte that is not UTF-8", "it may be a curly quote or a no-break space; type it again in ASCII"
    name = f"U+{ord(character):04X} {unicodedata.name(character, '').lower()}".strip()
    plain = _LOOKALIKES.get(character) or unicodedata.normalize("NFKC", character)
    pasted = "it usually comes with text pasted from a web page or a document"
    if plain == '"':
        return f"found a curly quote ({name})", f'{pasted}; replace it with `"`'
    if plain != character and plain.isascii():
        replacement = "an ordinary space" if plain == " " else f"`{plain}`"
        return f"found a character that only looks like ASCII ({name})", f"{pasted}; replace it with {replacement}"
    if not character.isprintable():
        return f"found an invisible character ({name})", "delete it"
    return f"found `{character}` ({name}), but PTX is written in ASCII", "use it only in a comment"


# Where a statement begins and ends


def _semicolon_as_comment(failure: Failure) -> Diagnosis | None:
    first, source = failure.first, failure.source
    rest = rest_of_line(source, first.at)
    follows_semicolon = source.line(first.line)[: first.column - 1].rstrip().endswith(";")
    is_prose = first.type == "NAME" and follows_semicolon and " " in rest and not re.search("[;,{}]$", rest)
    if is_prose or (first.text == ";" and re.match(r";[;\s]*[^;\s]", rest) and not re.search("[;{}]$", rest)):
        error = AssemblyError("`;` does not start a comment", first.at, hint="a comment starts with `//`")
        return Diagnosis(error, resume=Position(first.line, len(source.line(first.line)) + 1))
    if first.text == ";" and (failure.earlier or failure.open_block):
        return Diagnosis(AssemblyError("this `;` ends no statement", first.at, hint="remove it"), resume=first.end)
    return None


def _statement_runs_on(failure: Failure) -> Diagnosis | None:
    """A statement lacks its `;`, or a label its `:`, so that the parser took the next one for more of the same."""
    if not failure.in_statements or failure.is_heading or failure.first.text in (".loc", ".loc_intermediate", ".file"):
        return None
    depth, tokens = 0, [*failure.before, failure.token]
    after_names = (count for count, token in enumerate(tokens, 1) if token.type in _NAMES)
    after_guard = next(after_names, 0) if tokens[0].text == "@" else 0
    for count, (last, following) in enumerate(itertools.pairwise(tokens), 1):
        depth += (last.text in CLOSER_OF) - (last.text in CLOSER_OF.values())
        if depth or count == after_guard or not _ends_value(last) or not _begins_anew(last, following, failure):
            continue
        is_label = count == 1 and last.type == "NAME" and _is_label(last.text, failure.source.text)
        missing = ":" if is_label else ";"
        kind = "label" if is_label else "statement"
        return Diagnosis(
            AssemblyError(f"expected `{missing}` after this {kind}", last.end),
            replacement=[*tokens[:count], Token(failure.literals[missing], missing, *last.end)],
            resume=following.at,
        )
    return None


def _begins_anew(last: Token, following: Token, failure: Failure) -> bool:
    if not starts_statement(following, failure.source):
        return False
    if following.line > last.line:
        return True
    is_operation = following.type == "DOTTED_NAME" and re.fullmatch(r"[a-z]\w*\.\S{3,}", following.text)
    return following is failure.token and bool(is_operation or following.type == END or following.text in ("}", "@"))


def _is_label(name: str, text: str) -> bool:
    return is_like_label(name) or bool(re.search(rf"\bbra(?:\.uni)?\s+{re.escape(name)}\s*;", text))


def _body_not_closed(failure: Failure) -> Diagnosis | None:
    block, token = failure.open_block, failure.token
    if not block or not (failure.is_heading or (token.type == END and not failure.before)):
        return None
    if failure.is_heading and token.text != "{" and failure.open_brackets:
        return None
    following = "the next function" if failure.is_heading else "the end of the file"
    hint = f"the `{{` on line {block.line} is never closed"
    return _error(f"expected `}}` before {following}", failure.first.at, hint, fatal=True)


def _outside_any_function(failure: Failure) -> Diagnosis | None:
    token = failure.token
    if failure.open_block or failure.before or not failure.in_statements:
        return None
    functions = [statement for statement in failure.earlier or () if isinstance(statement, nodes.FunctionDeclaration)]
    hint = "put it in a kernel: `.entry name() { ... }`"
    if functions and functions[-1].body:
        hint = f"the `}}` on line {functions[-1].body.end.line} has already closed `{functions[-1].name}`"
    elif functions:
        hint = f"`{functions[-1].name}` has no body: its heading should be followed by `{{`, with no `;` between"
    if token.text == "}":
        return _error("this `}` closes nothing", token.at, hint if functions else "remove it")
    if token.text == "{":
        return _error("this block is outside any function", token.at, hint)
    if token.type in _NAMES or token.text == "@":
        return _error(f"{token.quoted} is outside any function, where only directives may stand", token.at, hint)
    return None


# Directives


def _directive_without_dot(failure: Failure) -> Diagnosis | None:
    after_linkage = [each for each in failure.before[1:2] if each.text in ("entry", "func")]
    in_header = [] if failure.in_statements else [failure.token]
    for token in failure.first, *after_linkage, *in_header:
        word = "." + token.text.partition(".")[0]
        if token.type in _NAMES and (word in _DECLARING_WORDS or word in failure.literals):
            return _error("a directive starts with a dot", token.at, f"write `{word}`", fatal=True)
    return None


def _misplaced_directive(failure: Failure) -> Diagnosis | None:
    token = failure.token
    word = ".section" if token.type == "DEBUG_SECTION" else token.text
    if failure.first.text == ".section":
        return _error("this `.section` is malformed", failure.first.at, "its form is `.section .debug_info { ... }`")
    if failure.before and not failure.is_heading:
        return None
    if word == ".version":
        return _error(_PLACES[word], token.at, "if the file holds several modules, as cuobjdump prints them, keep one")
    if word in _PLACES:
        return _error(_PLACES[word], token.at)
    if word.startswith(".") and word in failure.literals and not failure.before:
        return _error(f"`{word}` belongs in a function's heading, between its parameters and its `{{`", token.at)
    return None


def _misspelt_directive(failure: Failure) -> Diagnosis | None:
    if failure.is_instruction or failure.open_brackets:
        return None
    known = [*_DECLARING_WORDS, *(text for text in failure.literals if text.startswith("."))]
    for token in failure.before[:8]:
        is_unknown = token.type == "WORD" and token.text not in known and re.fullmatch(r"\.\D{5,}", token.text)
        if is_unknown and (hint := did_you_mean(token.text, known)):
            return _error(f"there is no directive {token.quoted}", token.at, hint)
    return None


def _malformed_heading(failure: Failure) -> Diagnosis | None:
    token = failure.token
    if not failure.is_heading:
        if token.text == "(" and failure.previous.type == "NAME" and not failure.open_block:
            return _error("a function needs `.entry` or `.func` before its name", failure.previous.at)
        return None
    if failure.previous.text in ("(", ",") and token.type in _NAMES:
        return _error("a parameter starts with its state space and type", token.at, "for example `.param .u64 data`")
    if not failure.open_brackets and "LBRACE" in failure.expected:
        return _error(f"expected `{{` to begin the function's body, found {token.quoted}", token.at)
    return None


# Operands and lists


def _malformed_word(failure: Failure) -> Diagnosis | None:
    token, previous = failure.token, failure.previous
    if token.type == "WORD" and re.fullmatch(r"\.\d+[fF]", token.text):
        return Diagnosis(malformed_number(token.text, token.at))
    if token.type == "DOTTED_NAME" and "NAME" in failure.expected and "DOTTED_NAME" not in failure.expected:
        hint = "a name is made of letters, digits, `_` and `$`; a directive after it needs a space before its dot"
        return _error(f"the name {token.quoted} contains a dot", token.at, hint)
    if token.text == ":" and previous.type == "WORD":
        return _error("a label cannot start with a dot", previous.at, f"write `${previous.text[1:]}`")
    if failure.first.text == "@" and (token.text == ":" or (token.text == "{" and "DOTTED_NAME" in failure.expected)):
        hint = "a label goes before the guard, and a block is skipped with a branch"
        return _error("a guard applies to one instruction", failure.first.at, hint, fatal=True)
    if previous.type == "NUMBER" and re.fullmatch(r"%\d+", token.text):
        return _error(f"{token.quoted} is read as a name", token.at, "for a remainder, put a space after `%`")
    return None


def _arithmetic_on_names(failure: Failure) -> Diagnosis | None:
    token, previous = failure.token, failure.previous
    compute_first = "compute the value into a register first, with an instruction of its own"
    if token.text == "=" and failure.is_instruction:
        return _error("PTX has no assignment", token.at, "name the operation, then the destination: `mov.u32 %r1, 0;`")
    if token.type in _NAMES and previous.text == "+":
        if len(failure.before) > 1 and failure.before[-2].type == "NUMBER":
            return _error(
                "the name comes before the offset", token.at, f"write `{token.text}+{failure.before[-2].text}`"
            )
        return _error(f"an offset must be a constant, and {token.quoted} is not", token.at, compute_first)
    if previous.type in _NAMES and token.text == "-" and re.match(r"-\s*\d", rest_of_line(failure.source, token.at)):
        return _error("an offset is always added", token.at, "put `+` before the `-`, as in `[%rd1+-4]`")
    for name, symbol in (previous, token), (token, previous):
        if name.type in _NAMES and symbol.text in ("+", "-", "*", "/", "%", "<<", ">>", "&", "^", "~"):
            return _error(
                f"`{symbol.text}` applies only to constants, and {name.quoted} is not one",
                token.at,
                constant_hint(name.text) or compute_first,
            )
    return None


def _extra_comma(failure: Failure) -> Diagnosis | None:
    token, previous = failure.token, failure.previous
    if previous.text == "," and token.text in (")", "]", "}", ";", ","):
        return _error(f"nothing stands between this `,` and the `{token.text}`", previous.at, "remove the comma")
    if token.text == "," and failure.is_instruction and len(failure.before) == 1:
        return _error("no `,` follows the opcode", token.at, "remove it")
    return None


def _bracket_not_closed(failure: Failure) -> Diagnosis | None:
    token = failure.token
    is_body = failure.is_heading and token.text == "{"
    if not failure.open_brackets or not (is_body or token.type == END or token.text in (";", *CLOSER_OF.values())):
        return None
    opening = failure.open_brackets[-1]
    if token.text == CLOSER_OF[opening.text]:
        return None
    hint = f"the `{opening.text}` at line {opening.line}, column {opening.column} is still open"
    if failure.is_heading and token.text == ";":
        hint += ", and parameters are separated by `,`"
    return _error(f"expected `{CLOSER_OF[opening.text]}` before {token.quoted}", token.at, hint)


def _missing_comma(failure: Failure) -> Diagnosis | None:
    token, previous = failure.token, failure.previous
    is_parameter = failure.is_heading and token.type == "WORD"
    starts_item = is_parameter or token.type in _VALUES or token.text in ("[", "{", "(")
    if "COMMA" in failure.expected and starts_item and _ends_value(previous):
        return _error(f"expected `,` between {previous.quoted} and {token.quoted}", previous.end)
    return None


def _unexpected(failure: Failure) -> Diagnosis:
    token, previous, expected = failure.token, failure.previous, failure.expected
    in_words = {name: f"`{text}`" for text, name in failure.literals.items()} | _TERMINALS_IN_WORDS
    if not failure.before:
        wanted = "an instruction, a label or a directive" if failure.open_block else "a directive"
    elif {"NAME", "NUMBER"} <= expected:
        wanted = "an operand" if failure.is_instruction else "a value"
    elif {"NUMBER", "TILDE"} <= expected:
        wanted = "a constant"
    elif "NAME" in expected and previous.text != ";":
        wanted = "an opcode" if "DOTTED_NAME" in expected else "a name"
    elif len(choices := sorted(in_words[name] for name in expected & in_words.keys())) in (1, 2, 3):
        wanted = " or ".join(choices)
    else:
        return _error(f"{token.quoted} cannot follow {previous.quoted}", token.at)
    after = f" after {previous.quoted}" if failure.before else ""
    return _error(f"expected {wanted}{after}, found {token.quoted}", token.at)
