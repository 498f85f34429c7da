"""Reduce a C++ symbol, mangled or not, to the name of its function.

ROOT cuts long symbols short, and c++filt refuses those. Only the name is needed, and it comes
first, so it is read here, and the result does not depend on what a machine has installed.
"""

import re

_TOKEN = re.compile(r"\d{1,4}|S[a-z]|[ST][0-9A-Z]*_|L[a-z]n?\d+E|[CD][0-3]|.")
_ABBREVIATIONS = {"St": "std", "Sa": "std::allocator", "Ss": "std::string"}
_OPERATORS = {"cl": "operator()", "ix": "operator[]", "aS": "operator="}
_OPERATOR = re.compile(r"operator ?(?:\(\)|\[\]|[-+*/<>=!&|]+|(?:new|delete)(?: ?\[\])?)")


def _demangle(symbol: str) -> str:
    start = re.match(r"_ZZ*L?(N[KVRO]*)?", symbol)
    if not start:
        return symbol
    names: list[str] = []
    position, depth = start.end(), 0
    while match := _TOKEN.match(symbol, position):
        token, position = match[0], match.end()
        if token.isdigit():
            name = symbol[position : position + int(token)]
            position += int(token)
            if not depth and symbol[match.start() - 1] + name != "Bcxx11":
                names.append("(anonymous namespace)" if name.startswith("_GLOBAL__N") else name)
                if not start[1]:
                    break
        elif token == "I" or (depth and token in "NXJFL"):
            depth += 1
        elif depth:
            depth -= token == "E"
        elif token in _ABBREVIATIONS:
            names.append(_ABBREVIATIONS[token])
        elif names and token[0] in "CD" and token[1:].isdigit():
            names.append(("~" if token[0] == "D" else "") + names[-1])
        elif token not in "BL":
            if operator := _OPERATORS.get(symbol[match.start() : match.start() + 2]):
                names.append(operator)
            break
    return "::".join(names) or symbol


def function_name(symbol: str) -> str:
    """The qualified name, without its return type and arguments."""
    if symbol.startswith("_Z"):
        return _demangle(symbol.split()[0]).replace("(anonymous namespace)::", "")
    symbol = re.sub(r"\(anonymous namespace\)::|\[abi:\w+\]", "", symbol)
    start = position = depth = 0
    while position < len(symbol):
        if operator := _OPERATOR.match(symbol, position):
            position = operator.end()
            continue
        char = symbol[position]
        depth += (char in "<{") - (char in ">}")
        if not depth and char == "(":
            break
        if not depth and char == " " and symbol[position + 1 : position + 2] not in "(<":
            start = position + 1
        position += 1
    return symbol[start:position].strip()


def without_templates(name: str) -> str:
    """The name as a mangled symbol gives it, so that each form of a trace signs alike."""
    count = 1
    while count:
        name, count = re.subn(r"<[^<>]*>", "", name)
    return name
