"""HTML from the files of `templates/`. All that is put into one is escaped, and its control characters spelled out."""

import functools
import secrets
from typing import Any

import jinja2

from ptxemu.base.source import printable


def page(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(prefix="", **context)


def inline(template: str, **context: Any) -> str:
    """For a notebook, where it shares a page with others like it, whose ids must differ from its own."""
    prefix = f"ptxemu-{secrets.token_hex(4)}-"
    return _environment().get_template("inline.html").render(content=template, prefix=prefix, **context)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ptxemu"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["grouped"] = "{:,}".format
    return environment


def _as_text(value: object) -> object:
    """What a macro gives is markup already."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value
