"""Escapes text for Markdown, LaTeX and CSV. Method and data set names are user input."""

import html
import re

from hcore_init.analysis.text import remove_control_characters

_GREEK_COMMANDS = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi".split()  # noqa: SIM905
_LATEX_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # Without braces, these would be read as arguments of the `\\` that ends the previous row.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
    | {"±": r"$\pm$", "−": "$-$", "×": r"$\times$", "≤": r"$\leq$", "≥": r"$\geq$"}
    | {chr(ord("\N{GREEK SMALL LETTER ALPHA}") + index): f"$\\{name}$" for index, name in enumerate(_GREEK_COMMANDS)}
    | {"π": r"$\pi$", "ρ": r"$\rho$", "σ": r"$\sigma$", "τ": r"$\tau$", "φ": r"$\phi$", "ω": r"$\omega$"}
)


def escape_markdown(text: str) -> str:
    return html.escape(re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", remove_control_characters(text)), quote=False)


def escape_latex(text: str) -> str:
    return remove_control_characters(text).translate(_LATEX_REPLACEMENTS)


def escape_csv(text: str) -> str:
    """A spreadsheet evaluates a cell that starts like a formula, unless an apostrophe precedes it."""
    return re.sub(r"^(?=\s*[=+\-@])", "'", remove_control_characters(text))
