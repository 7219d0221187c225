"""What is said about a part of a model that could run code."""

#: The module of a class that the exporting script itself defined.
IN_SCRIPT = "__main__"

_MAX_SHOWN = 120


class Untrusted(Exception):
    def __init__(self, kind: str, text: str, module: str | None = None) -> None:
        super().__init__(f"the {kind} {text[:_MAX_SHOWN]!r}")
        #: The module whose import would make it known.
        self.module = module
