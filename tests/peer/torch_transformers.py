#!/usr/bin/env python3
"""Train benchmarks/lora.exp or benchmarks/sentiment.exp with transformers, and print the seconds of training as JSON.

    $EXP_PEER/mkl/readers/bin/python torch_transformers.py lora|sentiment

The data is in $EXP_DATA. Texts are tokenised beforehand, and each batch is padded to its own longest text.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch.nn.functional import cross_entropy

DATA = Path(os.environ.get("EXP_DATA", "."))


def lora() -> dict[str, float]:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    text = (DATA / "shakespeare.txt").read_text()[:400_000]
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(text).input_ids[: 400 * 128 + 1])
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=8, target_modules=["q_proj", "v_proj"])).train()
    optimizer = torch.optim.AdamW([own for own in model.parameters() if own.requires_grad], 1e-3, fused=True)
    steps, started = int(sys.argv[2]), time.perf_counter()
    for x, y in zip(ids[:-1].view(-1, 4, 128)[:steps], ids[1:].view(-1, 4, 128), strict=False):
        optimizer.zero_grad()
        cross_entropy(model(x, use_cache=False).logits.flatten(0, 1), y.flatten()).backward()
        optimizer.step()
    return {"seconds": time.perf_counter() - started}


def sentiment() -> dict[str, float]:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    body: Any = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)
    head = torch.nn.Linear(384, 2)

    def batches(split: str) -> list[tuple[Any, torch.Tensor]]:
        rows = [line.rsplit("\t", 1) for line in (DATA / f"sst2/{split}.tsv").read_text().splitlines()]
        chosen = [[rows[at] for at in some.tolist()] for some in torch.randperm(len(rows)).split(32)]
        texts = [tokenizer([text for text, _ in some], padding=True, return_tensors="pt") for some in chosen]
        return list(zip(texts, [torch.tensor([int(label) for _, label in some]) for some in chosen], strict=True))

    def logits(batch: Any) -> Any:
        real = batch.attention_mask[..., None]
        return head((body(**batch).last_hidden_state * real).sum(1) / real.sum(1))

    train = batches("train")
    optimizer = torch.optim.AdamW([*body.parameters(), *head.parameters()], 1e-4, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 20, len(train))
    body.train()
    started = time.perf_counter()
    for batch, labels in train:
        optimizer.zero_grad()
        cross_entropy(logits(batch), labels).backward()
        optimizer.step()
        schedule.step()
    seconds = time.perf_counter() - started
    body.eval()
    with torch.no_grad():
        are_right = torch.cat([logits(batch).argmax(1) == labels for batch, labels in batches("test")])
    return {"seconds": seconds, "test_accuracy": float(are_right.float().mean())}


if __name__ == "__main__":
    torch.manual_seed(0)
    print(json.dumps({"lora": lora, "sentiment": sentiment}[sys.argv[1]]()))
