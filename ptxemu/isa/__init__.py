"""The instruction set: one module for each chapter of the PTX manual. Importing a module declares its instructions."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
