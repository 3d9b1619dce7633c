"""Translates the platform selectors of an environment.yml to environment markers.

They are `sel(win): name` and `name  # [not win]`: https://github.com/conda/ceps/blob/main/cep-0024.md
"""

import ast

# Each platform's marker, and the words that are true on it.
_PLATFORMS = {
    'sys_platform == "linux" and platform_machine == "x86_64"': "linux unix linux64 x86 x86_64",
    'sys_platform == "linux" and platform_machine == "aarch64"': "linux unix aarch64",
    'sys_platform == "linux" and platform_machine == "ppc64le"': "linux unix ppc64le",
    'sys_platform == "darwin" and platform_machine == "x86_64"': "osx unix osx64 x86 x86_64",
    'sys_platform == "darwin" and platform_machine == "arm64"': "osx unix arm64",
    'sys_platform == "win32"': "win win64 x86 x86_64",
}
_WORDS = set(" ".join(_PLATFORMS.values()).split())
_LIMIT = 200


def translate_selector(expression: str) -> str:
    """Empty if `expression` is not about platforms, or is true on none, like a mere comment."""
    try:
        tree = ast.parse(expression.strip()[:_LIMIT], mode="eval").body
        true = [marker for marker, words in _PLATFORMS.items() if _is_true(tree, words.split())]
    except (SyntaxError, ValueError):
        return ""
    return " or ".join(true)


def _is_true(node: ast.expr, true: list[str]) -> bool:
    match node:
        case ast.Name(word) if word in _WORDS:
            return word in true
        case ast.UnaryOp(ast.Not(), operand):
            return not _is_true(operand, true)
        case ast.BoolOp(operator, parts):
            values = [_is_true(part, true) for part in parts]
            return all(values) if isinstance(operator, ast.And) else any(values)
    raise ValueError(node)
