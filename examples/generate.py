"""Text from a language model, a token at a time.

    pip install '.[examples]' onnxruntime-genai torch transformers
    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct \\
        -p int4 -e cpu -o smollm2
    python examples/generate.py smollm2 "What is the capital of France?"
"""

import argparse
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import layerfold as lf

CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
MOST_TOKENS = 256


def greedy(session: lf.Session, prompt: list[int]) -> Iterator[int]:
    """The Session keeps the cache, so each call brings only the new tokens."""
    session.reset()
    new, total = prompt, len(prompt)
    while True:
        feed = {
            "input_ids": np.array([new], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(total - len(new), total)[None],
        }
        (logits,) = session.run([feed[spec.name] for spec in session.inputs])
        new, total = [int(logits[0, -1].argmax())], total + 1
        yield new[0]


def main(folder: str, question: str, compiled: str | None, threads: int) -> None:
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json"))).compile()
    model = compiled or lf.compile(Path(folder, "model.onnx"), threads=threads, feedback=True)
    session = lf.Session(model, threads)
    end = tokenizer.token_to_id("<|im_end|>")
    tokens = greedy(session, tokenizer.encode(CHAT.format(question)).ids)
    print(tokenizer.decode(list(takewhile(end.__ne__, islice(tokens, MOST_TOKENS)))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder")
    parser.add_argument("question")
    parser.add_argument("--compiled", help="a .lfm, from `layerfold compile --feedback`")
    parser.add_argument("--threads", type=int, default=1)
    main(**vars(parser.parse_args()))
