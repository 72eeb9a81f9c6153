"""sentence-transformers embeds and searches as it does on PyTorch."""

from sentence_transformers import SentenceTransformer, util

from packages.oracle import assert_agrees, published

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["The ferry leaves at dawn.", "When does the boat go?", "Knead the dough.", "Bake it."]


def searched(name):
    model = SentenceTransformer(name)
    vectors = model.encode(SENTENCES, batch_size=3, convert_to_tensor=True)
    nearest = util.semantic_search(vectors[:1], vectors[1:], top_k=2)
    return model.encode(SENTENCES), model.similarity(vectors, vectors), nearest


def test_embedding_and_searching():
    assert_agrees(searched, published(MINILM))
