"""The one error that means bad input rather than a bug."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class InputError(ValueError):
    """Names what was given (usually a file), what is wrong with it, and what to do."""

    def __init__(self, source: object, cause: str, remedy: str) -> None:
        super().__init__(str(source), cause, remedy)
        self.source = str(source)
        self.cause = cause.rstrip(".")
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}. {self.remedy}".rstrip()


@contextmanager
def refusing(source: object, cause: str, remedy: str) -> Iterator[None]:
    """Around the parsing of a file: on damaged bytes, libraries raise errors of every kind."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        remedy = "Give the job more memory, or check that the file is not damaged."
        raise InputError(source, "it does not fit in memory", remedy) from error
    except Exception as error:
        detail = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise InputError(source, f"{cause} ({detail})", remedy) from error


def check_limit(source: object, count: float, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise InputError(source, f"it is over the limit of {limit:,} {what}", remedy)


def describe_invalid(error: ValidationError) -> str:
    """Pydantic's findings on one line."""
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
