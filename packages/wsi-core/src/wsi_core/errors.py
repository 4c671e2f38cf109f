"""The one error that means bad input rather than a bug."""


class InputError(ValueError):
    """Names what was given (usually a file), what is wrong with it, and what to do."""

    def __init__(self, source: object, cause: str, remedy: str) -> None:
        super().__init__(str(source), cause, remedy)
        self.source = str(source)
        self.cause = cause.rstrip(".")
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}. {self.remedy}".rstrip()
