"""The grammar of printf's directives, as C, Python, Java and Objective-C write them. Both RE2 and `re` can read it."""

_ARGUMENT = r"(?:\d+\$|\([^()\s]*\))?"
_FLAGS = "-+#0'"
_SIZES = r"(?:[1-9]\d*|\*)?(?:\.(?:\d+|\*))?"
_LENGTH = "(?:hh|ll|[hlLqjzt])?"
_CONVERSION = rf"(?:<\w+>|{_LENGTH}[@diouxXeEfFgGaAcspr])"

# These take their arguments from left to right, so a translation must keep their order.
UNNUMBERED = f"%[{_FLAGS}]*{_SIZES}{_CONVERSION}"
DIRECTIVE = f"%%|%{_ARGUMENT}[{_FLAGS}]*{_SIZES}{_CONVERSION}"
# In a string that is declared to be a format, every % starts a directive. In prose, "5% of" holds none.
DECLARED_DIRECTIVE = rf"%%|%(?:\d+\$|\([^()]*\))?[{_FLAGS} ]*{_SIZES}(?:<\w+>|{_LENGTH}[a-zA-Z@])"
