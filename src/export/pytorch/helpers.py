"""The imports of an exported trial, and the functions that it may call."""
# ruff: noqa: F401

import math
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F


def fill_table(
    rows: torch.Tensor, offsets: list[float], fills: list[float], constant: list[int], marked: list[int]
) -> torch.Tensor:
    """Fills what is missing, or was constant in training, and appends an indicator for each marked column."""
    numbers = (rows.double() - rows.new_tensor(offsets, dtype=torch.float64)).float()
    is_filled = numbers.isnan()
    is_filled[..., constant] = True
    return torch.cat([torch.where(is_filled, numbers.new_tensor(fills), numbers), numbers[..., marked].isnan()], -1)


def self_attention(
    qkv: torch.Tensor,
    heads: int,
    causal: bool = False,
    lengths: torch.Tensor | None = None,
    mask: torch.Tensor | None = None,
    dropout: float = 0.0,
) -> torch.Tensor:
    """Takes the queries, keys and values side by side. Keys from `lengths` on are padding."""
    q, k, v = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    if lengths is None and mask is None:
        return F.scaled_dot_product_attention(q, k, v, None, dropout, causal).transpose(1, 2).flatten(2)
    places = torch.arange(qkv.shape[1], device=qkv.device)
    is_seen = places <= (places[:, None] if causal else places[-1:, None])
    if lengths is not None:
        is_seen = is_seen & (places < lengths.reshape(-1, 1, 1, 1))
    if mask is not None:
        is_seen = is_seen & mask.bool().unsqueeze(-3)
    return F.scaled_dot_product_attention(q, k, v, is_seen, dropout).transpose(1, 2).flatten(2)


def drop_path(x: torch.Tensor, p: float, training: bool) -> torch.Tensor:
    return x * F.dropout(x.new_ones(len(x), *[1] * (x.ndim - 1)), p, training)


def sum_neighbours(x: torch.Tensor, axis: int, before: int, after: int) -> torch.Tensor:
    return F.pad(x.movedim(axis, -1), (before, after)).unfold(-1, before + after + 1, 1).sum(-1).movedim(-1, axis)


def take_rows(table: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """Indexes each sample's own table."""
    return table[torch.arange(len(table), device=table.device).reshape(-1, *[1] * (ids.ndim - 1)), ids.long()]


def bce_of_labels(logits: torch.Tensor, labels: torch.Tensor, axis: int, pos_weight: list[float]) -> torch.Tensor:
    """A single logit is that of class 1."""
    logits = logits.movedim(axis, -1)
    labels = labels.reshape(logits.shape[:-1])
    logits, labels = logits[labels >= 0], labels[labels >= 0]
    targets = labels[:, None] if logits.shape[1] == 1 else F.one_hot(labels, logits.shape[1])
    return F.binary_cross_entropy_with_logits(logits, targets.float(), pos_weight=logits.new_tensor(pos_weight))


def mean_over_labels(scores: torch.Tensor) -> torch.Tensor:
    """Each row has a sample's sum over its labels, the number of those, and what is averaged over the samples."""
    return scores[:, 0].sum() / scores[:, 1].sum().clamp(min=1e-12) + scores[:, 2].mean()


def ease(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def interpolate_points(step: int, points: list[tuple[int, float]]) -> float:
    for (start, first), (end, second) in zip(points, points[1:]):
        if start <= step < end:
            return first + (second - first) * (step - start) / (end - start)
    return points[0][1] if step < points[0][0] else points[-1][1]


def to_device(item: Any, device: torch.device) -> Any:
    return {key: value.to(device) for key, value in item.items()} if isinstance(item, dict) else item.to(device)


class ByRule(torch.optim.Optimizer):
    """Each group has a `rule` that gives the new weight and states, and the shape and first value of its `states`."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weight in [weight for weight in group["params"] if weight.grad is not None]:
                state = self.state[weight]
                if not state:
                    shapes = [(weight.shape if shape is None else shape, first) for shape, first in group["states"]]
                    state.update(step=0, values=[weight.new_full(shape, first) for shape, first in shapes])
                state["step"] += 1
                numbers = weight.new_tensor(group["lr"]), weight.new_tensor(state["step"])
                new = [value.clone() for value in group["rule"](weight, weight.grad, *numbers, *state["values"])]
                for old, value in zip([weight, *state["values"]], new):
                    old.copy_(value)
