#!/usr/bin/env python3
"""Build published models from their configurations, and compare them and their adapters with transformers and PEFT.

    $EXP_PEER/mkl/readers/bin/python published.py [--exp target/release/exp]

It downloads five models from the Hugging Face Hub.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
import peft
import torch
import transformers
from harness import Finding, Project, agreement, examine
from safetensors.torch import load_file, save_file

ALLOWED = 1e-3
GPT2, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILBERT, MINILM = "distilbert/distilbert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
DINO = "facebook/dinov2-small"
TEXTS = [
    "A short one.",
    "The second text is a good deal longer than the first and so it has no padding",
    "Three more words",
]
PROSE = "It was the best of times, it was the worst of times, it was the age of wisdom, it was the age of folly. "

OF_TEXTS = """let base = {base}
dataset d {{ train = csv("texts.csv", label = "y", text = "x", tokenizer = base, context = 24), val = none }}
experiment e {{ data = d, model = pretrained(base) as body -> mean_tokens -> dense(classes), epochs = 0 }}
"""
OF_IMAGES = """dataset d {{ train = noise([3, {height}, {width}], classes = 2, count = 4) }}
experiment e {{ data = d, model = pretrained({base}) as body -> flatten -> dense(classes), epochs = 0 }}
"""
OF_PROSE = """let base = {base}
dataset d {{ train = text("prose.txt", context = 64, tokenizer = base), val = none }}
experiment e {{ data = d, model = pretrained(base), epochs = 0 }}
"""


def load(kind: Any, name: str | Path, **options: Any) -> Any:
    return kind.from_pretrained(name, dtype=torch.float32, **options).eval()


def values(answers: list[Any]) -> Any:
    return np.array([answer["value"] for answer in answers])


def on_texts(project: Project, name: str, base: str, model: Any, tokenizer: Any) -> Finding:
    """The three texts are one padded batch for exp, and transformers gets each alone."""
    rows = "".join(f"{text},{row % 2}\n" for row, text in enumerate(TEXTS))
    (project.folder / "texts.csv").write_text("x,y\n" + rows)
    project.run(OF_TEXTS.format(base=base))
    found = values(project.call("predict", "e", "texts.csv", "--output", "body")).reshape(len(TEXTS), 24, -1)
    with torch.no_grad():
        theirs = [model(torch.tensor([tokenizer(text).input_ids]))[0][0].numpy() for text in TEXTS]
    ours = [own[: len(expected)] for own, expected in zip(found, theirs, strict=True)]
    return agreement(name, np.concatenate(ours), np.concatenate(theirs), ALLOWED)


def on_images(project: Project, name: str, base: str, model: Any, size: tuple[int, int], **options: Any) -> Finding:
    x = torch.nn.functional.interpolate(torch.rand(2, 3, 8, 8), size=size, mode="bilinear")
    np.save(project.folder / "x.npy", x.numpy())
    project.run(OF_IMAGES.format(base=base, height=size[0], width=size[1]))
    usual = (
        ([0.5] * 3, [0.5] * 3) if model.config.model_type == "vit" else ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )
    mean, std = (torch.tensor(each).view(3, 1, 1) for each in usual)
    with torch.no_grad():
        theirs = model((x - mean) / std, **options).last_hidden_state.flatten(1).numpy()
    return agreement(name, values(project.call("predict", "e", "x.npy", "--output", "body")), theirs, ALLOWED)


def greedy(project: Project, name: str, base: str, model: Any, tokenizer: Any) -> Finding:
    (project.folder / "prose.txt").write_text("".join(f"{count}: {PROSE}" for count in range(12)))
    project.run(OF_PROSE.format(base=base))
    ids = tokenizer("The capital of France is", return_tensors="pt", add_special_tokens=False).input_ids
    drawn = model.generate(ids, max_new_tokens=30, do_sample=False, eos_token_id=None, pad_token_id=0)
    theirs = tokenizer.decode(drawn[0, ids.shape[1] :])
    ours = project.call("predict", "e", "The capital of France is", "--tokens", "30", "--temperature", "0")[0]["text"]
    return f"greedy text of {name}: {ours[:40]!r}", ours == theirs


def from_the_hub(project: Project) -> Iterator[Finding]:
    for name in (GPT2, SMOL, DISTILBERT, MINILM):
        kind = transformers.AutoModelForCausalLM if name in (GPT2, SMOL) else transformers.AutoModel
        model, tokenizer = load(kind, name), transformers.AutoTokenizer.from_pretrained(name)
        yield on_texts(project, name, f'hub("{name}")', model, tokenizer)
        if name in (GPT2, SMOL):
            yield greedy(project, name, f'hub("{name}")', model, tokenizer)
    yield on_images(project, DINO, f'hub("{DINO}")', load(transformers.AutoModel, DINO), (224, 224))


def scrambled(model: Any) -> Any:
    """No two of its tensors are alike, and none is so small that it would not show."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.rand_like(tensor) + 0.5 if name.endswith("_var") else 0.2 * torch.randn_like(tensor))
    return model.eval()


def small_text_models() -> dict[str, Any]:
    sizes: dict[str, Any] = {"vocab_size": 50300, "hidden_size": 32, "intermediate_size": 48}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4}
    llama3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
    llama3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}
    linear = {"rope_type": "linear", "rope_theta": 100.0, "factor": 4.0}
    t: Any = transformers
    return {
        "llama": t.LlamaForCausalLM(t.LlamaConfig(**sizes, head_dim=16, attention_bias=True, mlp_bias=True)),
        "llama3": t.LlamaForCausalLM(t.LlamaConfig(**sizes, num_key_value_heads=1, rope_parameters=llama3)),
        "linear": t.LlamaForCausalLM(t.LlamaConfig(**sizes, rope_parameters=linear, tie_word_embeddings=True)),
        "qwen2": t.Qwen2ForCausalLM(t.Qwen2Config(**sizes, num_key_value_heads=2)),
        "mistral": t.MistralForCausalLM(t.MistralConfig(**sizes, num_key_value_heads=2, sliding_window=5)),
        "gpt2": t.GPT2LMHeadModel(t.GPT2Config(n_embd=32, n_layer=2, n_head=2, n_inner=40, tie_word_embeddings=False)),
        "roberta": t.RobertaForMaskedLM(t.RobertaConfig(**sizes, type_vocab_size=1, hidden_act="gelu_new")),
        "bert": t.BertForSequenceClassification(t.BertConfig(**sizes, hidden_act="relu")),
    }


def on_random_weights(project: Project) -> Iterator[Finding]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    for name, model in small_text_models().items():
        scrambled(model).save_pretrained(project.folder / name, max_shard_size="5MB")
        tokenizer.save_pretrained(project.folder / name)
        body = model.base_model if "bert" in name else model
        yield on_texts(project, f"{name}, random and sharded", f'"{name}"', body, tokenizer)
        if name in ("llama3", "mistral", "gpt2"):
            yield greedy(project, name, f'"{name}"', model, tokenizer)

    t: Any = transformers
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "image_size": 32, "patch_size": 8}
    stages = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1]}
    for name, model, size, options in [
        ("vit", t.ViTForImageClassification(t.ViTConfig(**sizes, intermediate_size=40)), (32, 32), {}),
        ("resized", t.ViTModel(t.ViTConfig(**sizes, qkv_bias=False)), (48, 24), {"interpolate_pos_encoding": True}),
        ("dinov2", t.Dinov2Model(t.Dinov2Config(**sizes, mlp_ratio=2)), (16, 40), {}),
        (
            "basic",
            t.ResNetModel(t.ResNetConfig(**stages, layer_type="basic", downsample_in_first_stage=True)),
            (40, 32),
            {},
        ),
        (
            "bottleneck",
            t.ResNetForImageClassification(t.ResNetConfig(**stages, downsample_in_bottleneck=True)),
            (32, 32),
            {},
        ),
    ]:
        scrambled(model).save_pretrained(project.folder / name)
        yield on_images(project, f"{name}, random", f'"{name}"', model.base_model, size, **options)

    # This is how a compiled model under DistributedDataParallel saves itself, here in half precision.
    model = small_text_models()["linear"]
    scrambled(model).half().float().save_pretrained(project.folder / "wrapped")
    tokenizer.save_pretrained(project.folder / "wrapped")
    state = {f"module._orig_mod.{name}": tensor.half().clone() for name, tensor in model.state_dict().items()}
    save_file(state | {"model.position_ids": torch.arange(4)}, project.folder / "wrapped/model.safetensors")
    yield on_texts(project, "with prefixes, tied weights and an integer buffer", '"wrapped"', model, tokenizer)


ADAPTED = """let base = {base}
dataset d {{ train = tokens("ids.bin", 32, 49152), val = none }}
experiment start {{ data = d, model = pretrained(base), adapters = {lora}
  optimizer = {optimizer}, batch = 2, shuffle = false, epochs = 0 }}
experiment end extends start {{ epochs = 1 }}
"""


def five_steps(project: Project, name: str, base: str, source: str | Path, lora: str) -> Iterator[Finding]:
    """PEFT loads our first adapter, and takes the same five steps."""
    ids = torch.randint(3, 20000, (10 * 32 + 1,))
    ids.numpy().astype(np.uint16).tofile(project.folder / "ids.bin")
    project.run(ADAPTED.format(base=base, lora=lora, optimizer="adamw(1e-3, eps = 1e-5)"))
    for experiment in ("start", "end"):
        project.call("export", experiment, "--to", f"{name}-{experiment}/")

    def with_adapter(folder: str, **options: Any) -> Any:
        return peft.PeftModel.from_pretrained(load(transformers.AutoModelForCausalLM, source), folder, **options)

    model = with_adapter(str(project.folder / f"{name}-start"), is_trainable=True).eval()
    optimizer = torch.optim.AdamW([own for own in model.parameters() if own.requires_grad], 1e-3, eps=1e-5)
    x, y = ids[:-1].view(5, 2, 32), ids[1:].view(5, 2, 32)
    for inputs, targets in zip(x, y, strict=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs).logits.transpose(1, 2), targets).backward()
        optimizer.step()
    theirs = peft.get_peft_model_state_dict(model)
    start, ours = (load_file(project.folder / f"{name}-{when}/adapter_model.safetensors") for when in ("start", "end"))
    apart = torch.cat([(ours[key] - theirs[key]).flatten() for key in theirs]).norm()
    error = float(apart / torch.cat([(theirs[key] - start[key]).flatten() for key in theirs]).norm())
    yield f"error {error:.1e} of the way, allowed {ALLOWED:.0e}: five steps of LoRA on {name}", error <= ALLOWED

    project.call("export", "end", "--to", f"{name}-merged/", "--merge")
    with torch.no_grad():
        expected = model(x[0]).logits.numpy()
        loaded = with_adapter(str(project.folder / f"{name}-end"))(x[0]).logits.numpy()
        merged = load(transformers.AutoModelForCausalLM, project.folder / f"{name}-merged")(x[0]).logits.numpy()
    yield agreement(f"PEFT with our adapter for {name}", loaded, expected, ALLOWED)
    yield agreement(f"transformers with our merged {name}", merged, expected, ALLOWED)
    if name != "smol":
        project.call("export", "end", "--to", f"{name}.onnx")
        session = onnxruntime.InferenceSession(project.folder / f"{name}.onnx")
        found = session.run(None, {session.get_inputs()[0].name: x[0].numpy()})[0]
        yield agreement(f"onnxruntime with {name} and its adapters", found, expected, ALLOWED)


def adapters(project: Project) -> Iterator[Finding]:
    yield from five_steps(project, "smol", f'hub("{SMOL}")', SMOL, 'lora(8, 16, layers = ["q_proj", "v_proj"])')
    size = sum(file.stat().st_size for file in (project.folder / "store").rglob("*") if file.is_file())
    yield f"the store has {size / 1e6:.1f} MB for two trials with adapters, allowed 10", size < 10e6
    t: Any = transformers
    config = t.GPT2Config(n_embd=32, n_layer=2, n_head=2, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    scrambled(t.GPT2LMHeadModel(config)).save_pretrained(project.folder / "tiny")
    yield from five_steps(project, "gpt2", '"tiny"', project.folder / "tiny", "lora(2)")


TUNED = """let base = "tiny"
dataset d {{ train = csv("texts.csv", label = "y", text = "x", tokenizer = base, context = 24), val = none }}
experiment start {{
  data = d, model = pretrained(base) as body -> mean_tokens -> (dense(classes) as head), adapters = {adapters}
  optimizer = sgd(0.5), batch = 3, epochs = 0, place = {place}
}}
experiment end extends start {{ epochs = 3 }}
"""


def fine_tuning(project: Project) -> Iterator[Finding]:
    """Three steps of an encoder on a padded batch, and what each library makes of our export."""
    t: Any = transformers
    tokenizer = t.AutoTokenizer.from_pretrained(MINILM)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = t.BertConfig(**sizes, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    scrambled(t.BertModel(config)).save_pretrained(project.folder / "tiny")
    tokenizer.save_pretrained(project.folder / "tiny")
    (project.folder / "texts.csv").write_text("x,y\n" + "".join(f"{own},{row % 2}\n" for row, own in enumerate(TEXTS)))
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    real = batch.attention_mask[..., None]
    for number, (place, lora) in enumerate([("cpu", "none"), ("reference", "none"), ("cpu", "lora(4)")]):
        project.run(TUNED.format(place=place, adapters=lora))
        folders = [project.folder / f"{when}{number}" for when in ("start", "end")]
        for when, folder in zip(("start", "end"), folders, strict=True):
            project.call("export", when, "--to", f"{folder}/")
        if lora == "none":
            start, end = (load(t.AutoModel, folder, add_pooling_layer=False) for folder in folders)
        else:
            bases = [load(t.AutoModel, project.folder / "tiny") for _ in folders]
            start, end = (
                peft.PeftModel.from_pretrained(*each, is_trainable=True) for each in zip(bases, folders, strict=True)
            )
        head = torch.nn.Linear(32, 2)
        head.load_state_dict({key[5:]: own for key, own in load_file(folders[0] / "other_layers.safetensors").items()})
        optimizer = torch.optim.SGD([*start.parameters(), *head.parameters()], 0.5)
        for _ in range(3):
            optimizer.zero_grad()
            logits = head((start(**batch)[0] * real).sum(1) / real.sum(1))
            torch.nn.functional.cross_entropy(logits, torch.tensor([0, 1, 0])).backward()
            optimizer.step()
        with torch.no_grad():
            ours, theirs = ((model(**batch)[0] * real).numpy() for model in (end, start))
        yield agreement(f"three steps of BERT on {place}, with adapters = {lora}", ours, theirs, 1e-4)
    yield (
        "an encoder's adapter has no task",
        json.loads((folders[0] / "adapter_config.json").read_text())["task_type"] is None,
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    sys.exit(examine(__doc__, [on_random_weights, fine_tuning, adapters, from_the_hub]))
