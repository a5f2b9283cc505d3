"""The pattern of a file's path that holds spaces. One that holds none is a token, and is found as code.

Only a separator shows that a name goes on after a space. So the last name must show it by capitals or by its ending.
"""

_CHARACTER = r"""[^\s\pZ\\/:*?"<>|,;`.!]"""
_WORD = f"{_CHARACTER}+"
_CAPITALIZED = rf"(?:\p{{Lu}}|\(?\d|\(\w){_CHARACTER}*"
_NAME = rf"\.*{_WORD}(?:\.{_WORD})*|\.\.?"  # with no space
_ENDING = r"(?:\.\w+)*\.[A-Za-z]\w{0,4}\b"
_LAST_NAME = rf"\.?(?:{_CHARACTER}|\.\w)*[\pL\pN}}]"  # it ends before the sentence's punctuation

_FILE_WITH_SPACES = rf"{_WORD}(?:(?: {_CAPITALIZED}| -){{0,4}} {_WORD}){_ENDING}"  # annual report.pdf
_FOLDER_WITH_SPACES = r"\p{Lu}\pL+(?: \p{Lu}\pL+){1,3}(?: \(x86\))?"  # Program Files


def _path(start: str, separator: str, words_in_folder: str) -> str:
    plain = f"(?:{_NAME}){separator}"
    spaced = f"{_WORD}(?:{words_in_folder}){separator}"
    last_with_spaces = f"{_FILE_WITH_SPACES}|{_FOLDER_WITH_SPACES}"
    after_a_space = f"{spaced}(?:{plain}|{spaced})*(?:{last_with_spaces}|{_LAST_NAME})?"
    return f"(?:{start})(?:{plain})*(?:{after_a_space}|{last_with_spaces})"


_WINDOWS = _path(r"(?:\b[A-Za-z]:|%\w+%|\\\\\w+|~)\\\\?", r"\\\\?", rf"(?: {_WORD}){{1,3}}(?:\.\d+)*")
# Prose has slashes too, as in "/tmp and so on/off". So here only one more word may be in lower case.
_UNIX = _path(
    rf"\b[A-Za-z]:/|(?:~|\$\w+|\B\.\.?)/|\B/(?:{_NAME})/",
    "/",
    rf"(?:(?: {_WORD}){{0,2}} {_CAPITALIZED}| {_WORD})(?:\.\d+)*",
)
PATH_WITH_SPACES = f"{_WINDOWS}|{_UNIX}"
