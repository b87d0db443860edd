import lark

from ptxemu.syntax import grammar
from ptxemu.syntax.builder import Builder
from tests.syntax.parsing import statements


def test_the_parser_is_built_once_and_then_read_from_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXEMU_CACHE_DIR", str(tmp_path))
    built = grammar._parser.__wrapped__()
    monkeypatch.delattr(lark.Lark, "save")
    assert grammar._parser.__wrapped__().rules == built.rules


def test_the_builder_has_a_method_for_each_rule_and_no_other():
    parser, _ = grammar.load()
    built = {
        str(rule.alias or rule.origin.name)
        for rule in parser.rules
        if rule.alias or not (rule.options.expand1 or rule.origin.name.startswith("_"))
    }
    assert built == {name for name in dir(Builder) if not name.startswith("_")}


def test_no_opcode_type_or_space_is_reserved():
    names = ["add", "ret", "call", "reg", "b32", "global", "entry", "generic", "function_name", "inlined_at"]
    assert [variable.name for variable in statements(f".reg .b32 {', '.join(names)};")] == names
