"""Answers OpenAI's and Gemini's embedding requests with recorded vectors."""

import base64
import re
import struct
from collections.abc import Sequence
from typing import Any

from capybara_collector.debugger.provider_replies import Embedding, Json, objects
from capybara_collector.debugger.replay.fresh_values import same_prompt
from capybara_collector.pipeline.jsontext import text_of

PATH = re.compile(r"(/embeddings|:embedContent|:batchEmbedContents)$")


class Embeddings:
    """The recorded vectors, found by their text. Those recorded without one are served in order."""

    def __init__(self, recorded: Sequence[Embedding]) -> None:
        self._by_text = {each.text: each.vector for each in recorded if each.text}
        self._unnamed = [each.vector for each in reversed(recorded) if not each.text]

    def response(self, path: str, request: Json) -> Json | None:
        """Return the response, or None if any input has no recorded vector."""
        is_openai = path.endswith("/embeddings")
        texts = _inputs(request.get("input")) if is_openai else list(map(_text, _requests(request)))
        vectors = list(filter(None, map(self._vector, texts)))
        if not texts or len(vectors) < len(texts):
            return None
        if not is_openai:
            values = [{"values": vector} for vector in vectors]
            return {"embeddings": values} if "requests" in request else {"embedding": values[0]}
        packs = request.get("encoding_format") == "base64"
        data = [
            {"object": "embedding", "index": index, "embedding": _packed(vector) if packs else vector}
            for index, vector in enumerate(vectors)
        ]
        usage = {"prompt_tokens": 0, "total_tokens": 0}
        return {"object": "list", "data": data, "model": request.get("model"), "usage": usage}

    def _vector(self, text: str) -> list[float] | None:
        alike = (vector for recorded, vector in self._by_text.items() if same_prompt(recorded, text))
        if not (vector := self._by_text.get(text) or next(alike, None)) and self._unnamed:
            vector = self._by_text[text] = self._unnamed.pop()
        return vector


def _inputs(value: Any) -> list[str]:
    is_batch = isinstance(value, list) and not any(isinstance(each, int) for each in value)  # or else one text's tokens
    return list(map(text_of, value if is_batch else filter(None, [value])))


def _requests(request: Json) -> list[Json]:
    return objects(request.get("requests")) or [request]


def _text(request: Json) -> str:
    parts = (part for content in objects([request.get("content")]) for part in objects(content.get("parts")))
    return "\n".join(text_of(part.get("text")) for part in parts)


def _packed(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
