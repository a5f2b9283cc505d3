"""The grammar of printf's directives, as C, Python, Java and Objective-C write them. Both RE2 and `re` can read it."""

_FLAGS_AND_SIZES = r"[-+#0']*(?:\d+|\*)?(?:\.(?:\d+|\*))?"
_CONVERSION = r"(?:<\w+>|(?:hh|ll|[hlLqjzt])?[@diouxXeEfFgGaAcspr])"

# These take their arguments from left to right, so a translation must keep their order.
UNNUMBERED = f"%{_FLAGS_AND_SIZES}{_CONVERSION}"
DIRECTIVE = rf"%%|%(?:\d+\$|\([^()\s]*\))?{_FLAGS_AND_SIZES}{_CONVERSION}"
