"""Export a small pretrained language model with its KV cache, save it as one file, and generate text from that file.

    pip install '.[torch]' transformers
    python tutorials/generate_text.py ["A QUESTION"]

The first run downloads SmolLM2-135M-Instruct and writes smollm.cinn. Later runs need only that file and the tokenizer.
"""

import sys
import time
from pathlib import Path

import numpy as np
import transformers

import cinn_py as cinn

NAME, FILE, ROOM = "HuggingFaceTB/SmolLM2-135M-Instruct", Path("smollm.cinn"), 1024


def export() -> None:
    import torch
    from transformers.integrations.executorch import convert_and_export_with_cache

    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
    model.generation_config = transformers.GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config={"batch_size": 1, "max_cache_len": ROOM}
    )
    # With a free length, one program takes a whole prompt or a single token.
    length = torch.export.Dim("length", max=ROOM - 1)
    shapes = {"input_ids": {1: length}, "cache_position": {0: length}}
    exported = convert_and_export_with_cache(model, torch.tensor([[1, 2]]), torch.arange(2), shapes)
    cinn.compile(cinn.from_torch(exported)).save(FILE)  # the buffers that the module writes become state


def answer(decoder: cinn.Executable, tokens: list[int], position: int, most: int = 80) -> list[int]:
    """Feeds `tokens` from `position` on, and then the likeliest token again and again."""
    made: list[int] = []
    while len(made) < most and tokenizer.eos_token_id not in made and position + len(tokens) <= ROOM:
        (logits,) = decoder(np.array([tokens]), np.arange(position, position + len(tokens)))
        position, tokens = position + len(tokens), [int(logits[0, -1].argmax())]
        made += tokens
    return made


# 1. Export once. The file holds the code, the weights and the cache's initial value.
if not FILE.exists():
    export()
decoder, tokenizer = cinn.load(FILE), transformers.AutoTokenizer.from_pretrained(NAME)
print(f"{decoder}, with {sum(x.nbytes for x in decoder.state.values()) >> 20} MiB of state")

# 2. Read the system prompt once. The keys and values that it leaves in the cache serve every conversation.
system = tokenizer.encode("<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n")
decoder(np.array([system]), np.arange(len(system)))

# 3. Each conversation gets a clone, which has its own cache and shares the weights.
for question in sys.argv[1:] or ["What is the capital of France?", "What does a compiler do?"]:
    prompt = tokenizer.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n")
    start = time.perf_counter()
    reply = answer(decoder.clone(), prompt, len(system))
    rate = len(reply) / (time.perf_counter() - start)
    print(f"\n{question}\n{tokenizer.decode(reply, skip_special_tokens=True)}\n({rate:.0f} tokens a second)")
