"""What the JIT raises. Outside strict mode, only psdb's checks raise any of them."""

from tensmith.errors import Error


class JitError(Error):
    """The base of the JIT's errors."""


class FallbackError(JitError):
    """In strict mode, a function would have run its original code."""


class InnerError(JitError):
    """A fault in the translator, in strict mode; or one of psdb's checks failed."""


class BreakGraphError(JitError):
    """Ends a graph. It never leaves the translator."""
