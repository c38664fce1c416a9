"""The two ways that cnnc fails on purpose. They live here because every layer raises them."""


class BadInput(ValueError):
    """The user's file or option cannot be used. The message says what to do. Exit status 2."""


class CheckFailed(RuntimeError):
    """A mismatch, missed timing, a tool that failed or a lost board. Exit status 1."""
