"""Shows a file in a page, between `<!-- copy of PATH -->` and `<!-- end of copy -->`."""

from docs.generate.markdown import ROOT, filled, marked

_LANGUAGES = {".py": "python", ".toml": "toml", ".yaml": "yaml"}


def fill(text: str) -> str:
    return filled(text, marked("copy"), _block)


def _block(name: str) -> str:
    path = ROOT / name
    return f"```{_LANGUAGES[path.suffix]}\n{path.read_text('utf-8')}```"
