"""Ranks sentences by how near their meaning is to a question, with a model from transformers.

This is an ordinary PyTorch program. Install transformers, and run it with
`steppe run examples/embed_sentences.py`.
"""

import argparse

import torch
from transformers import AutoModel, AutoTokenizer

SENTENCES = [
    "Knead the dough until it is smooth.",
    "The ferry leaves the harbour at dawn.",
    "Our team lost in the last minute.",
    "Heavy snow is expected in the mountains.",
]


def embed(sentences, name):
    """A unit vector for each sentence: the mean over its tokens, without the padding."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    batch = tokenizer(sentences, padding=True, truncation=True, return_tensors="pt")
    with torch.inference_mode():
        states = model(**batch).last_hidden_state
    return torch.nn.functional.normalize((states * batch["attention_mask"][..., None]).sum(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="When does the boat go?")
    parser.add_argument(
        "--model",
        default="sentence-transformers/all-MiniLM-L6-v2",
        help="a name on the Hugging Face hub, or a folder",
    )
    options = parser.parse_args()
    vectors = embed([options.question, *SENTENCES], options.model)
    similarities = (vectors[1:] @ vectors[0]).tolist()
    print(options.question)
    for similarity, sentence in sorted(zip(similarities, SENTENCES, strict=True), reverse=True):
        print(f"{similarity:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
