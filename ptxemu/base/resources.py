"""Where the data that ships with ptxemu lies."""

from pathlib import Path


def shipped_folder(name: str) -> Path:
    """`grammar` or `programs`: inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name
