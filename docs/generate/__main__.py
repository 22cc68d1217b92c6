from docs.generate import generated
from docs.generate.markdown import ROOT

for path, text in generated().items():
    if not path.exists() or path.read_text("utf-8") != text:
        path.write_text(text, "utf-8")
        print("wrote", path.relative_to(ROOT))
