"""Public names whose modules load on first use: numba, pandas and scikit-learn each take a second."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def on_first_use(package: str, **modules: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, given the submodule that defines each name. `dir` lists the names too."""
    namespace = vars(import_module(package))
    namespace["__dir__"] = lambda: sorted({*namespace, *modules})

    def attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return attribute
