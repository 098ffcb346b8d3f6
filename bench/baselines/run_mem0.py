"""mem0 on its default store, with habitd's embeddings.

Memories are added with `infer=False`. Otherwise mem0 has the model rewrite each one as facts, after
a prompt of thousands of tokens, and the exact answer would not be kept.
"""

import json
import sys
import time
from pathlib import Path

from mem0 import Memory
from mem0.embeddings.base import EmbeddingBase


class Embedded(EmbeddingBase):
    def __init__(self, vectors: dict[str, list[float]]) -> None:
        super().__init__()
        self._vectors = {text.strip(): vector for text, vector in vectors.items()}

    def embed(self, text: str, memory_action: object = None) -> list[float]:
        return self._vectors[text.strip()]


def main(path: Path) -> None:
    sys.modules["spacy"] = None  # as in a plain install; with it, mem0 would download a model
    job = json.loads(path.read_text())
    width = len(job["vectors"][job["asked"][0]])
    store = {"path": str(path.with_name("qdrant")), "embedding_model_dims": width}
    unused = {"provider": "openai", "config": {"api_key": "unused"}}
    memory = Memory.from_config(
        {"vector_store": {"provider": "qdrant", "config": store}, "llm": unused, "embedder": unused}
    )
    memory.embedding_model = Embedded(job["vectors"])

    start = time.perf_counter()
    for row, text in enumerate(job["stored"]):
        memory.add(text, user_id="owner", metadata={"row": row}, infer=False)
    added = time.perf_counter()
    replies = [
        memory.search(text, filters={"user_id": "owner"}, top_k=job["most"])
        for text in job["asked"]
    ]
    found = [[one["metadata"]["row"] for one in reply["results"]] for reply in replies]
    seconds = {"adding": added - start, "searching": time.perf_counter() - added}
    print(json.dumps({"found": found, **seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
