"""The CAR loss (eq. 5) and the Cox loss."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from carmil.layout import Group
from wsi_core import InputError
from wsi_graphs import DGLGraph, Edges

_DIAGONAL_SIDE = 256
_LARGEST_SIDE = 1024
# Below this, softplus and the sigmoid are 1e-13; denormal numbers would slow the products.
_LOWEST_LOGIT = -30.0


def car_loss(u: Tensor, graph: DGLGraph | Edges, *, columns: int | None = None) -> Tensor:
    """The mean binary cross-entropy between sigmoid(U Uᵀ) and the graph's weighted adjacency.

    `u` is (n, d). Exact, with no n × n matrix: the loss is (Σ softplus(U Uᵀ) − Σ U · AU) / n².
    `columns` estimates the first sum, without bias, from that many random columns of U Uᵀ.
    """
    return car_losses(u, Group([len(u)], len(u), Edges.of(graph, u.device)), columns)[0]


def car_losses(u: Tensor, group: Group, columns: int | None = None) -> Tensor:
    """The CAR loss of each bag of a group, from its nodes (bags × tiles, d)."""
    u = u.to(torch.promote_types(u.dtype, torch.float32)).unflatten(0, (-1, group.tiles))
    sizes = u.new_tensor(group.sizes)
    real = None
    if min(group.sizes) < group.tiles:
        real = torch.arange(group.tiles, device=u.device) < sizes[:, None]
        u = u * real[..., None]
    with torch.autocast(u.device.type, enabled=False):
        if columns and columns < group.tiles:
            return _sampled_sums(u, group.edges, sizes, columns) / sizes**2
        sums = _ExactSums.apply(u, group.edges, real, u.requires_grad and torch.is_grad_enabled())
    return sums / sizes**2


def _sampled_sums(u: Tensor, edges: Edges, sizes: Tensor, columns: int) -> Tensor:
    drawn = (torch.rand(len(u), columns).to(u.device) * sizes[:, None]).long()
    terms = functional.softplus(u @ u.take_along_dim(drawn[..., None], 1).mT).mean(2)
    # A padded row has logits of 0.
    everywhere = (terms.sum(1) - (u.shape[1] - sizes) * math.log(2)) * sizes
    return everywhere - (u * (edges @ u.flatten(0, 1)).view_as(u)).sum((1, 2))


def _upper_blocks(start: int, stop: int) -> Iterator[tuple[slice, slice]]:
    """Squares that cover the upper half of a matrix: products are fastest on large ones."""
    if stop - start <= _DIAGONAL_SIDE:
        yield slice(start, stop), slice(start, stop)
        return
    middle = (start + stop) // 2
    yield from _upper_blocks(start, middle)
    for top, left in product(
        range(start, middle, _LARGEST_SIDE), range(middle, stop, _LARGEST_SIDE)
    ):
        yield (
            slice(top, min(top + _LARGEST_SIDE, middle)),
            slice(left, min(left + _LARGEST_SIDE, stop)),
        )
    yield from _upper_blocks(middle, stop)


class _ExactSums(torch.autograd.Function):
    """Each bag's sum, with its gradient (2 sigmoid(U Uᵀ) − A − Aᵀ) U, from the upper blocks."""

    @staticmethod
    def forward(
        ctx: Any, u: Tensor, edges: Edges, real: Tensor | None, needs_gradient: bool
    ) -> Tensor:
        gradient = (edges.plus_transposed @ u.flatten(0, 1)).view_as(u).neg_()
        sums = torch.linalg.vecdot(gradient, u).sum(1, dtype=torch.float64) / 2
        for rows, columns in _upper_blocks(0, u.shape[1]):
            logits = (u[:, rows] @ u[:, columns].mT).clamp_(min=_LOWEST_LOGIT)
            chances = logits.sigmoid()
            terms = logits.sub_(chances.log())  # softplus, at a third of its cost.
            if real is not None:
                terms.mul_(real[:, rows, None]).mul_(real[:, None, columns])
            sums += terms.sum((1, 2)) * (1 if rows == columns else 2)
            if needs_gradient:
                gradient[:, rows].baddbmm_(chances, u[:, columns], alpha=2)
                if rows != columns:
                    gradient[:, columns].baddbmm_(chances.mT, u[:, rows], alpha=2)
        ctx.save_for_backward(gradient)
        return sums.to(u.dtype)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        return upstream[:, None, None] * ctx.saved_tensors[0], None, None, None


def cox_loss(risk: Tensor, time: Any, event: Any) -> Tensor:
    """The negative partial log-likelihood with Efron's ties, divided by the number of patients.

    Each argument is (n,) or (n, 1). A batch with no event gives 0. It is computed in float64.
    """
    time, event = (
        torch.as_tensor(given, device=risk.device).reshape(-1) for given in (time, event)
    )
    if not risk.numel() == len(time) == len(event) or ((event != 0) & (event != 1)).any():
        cause = "it needs one risk, one time and one event (0 or 1) for each patient"
        raise InputError("cox_loss", cause, "Check the shapes and the event coding.")
    dtype = torch.promote_types(risk.dtype, torch.float32)
    time, order = time.sort(descending=True)
    risk, event = risk.reshape(-1)[order].double(), event[order].bool()

    _, moment, sizes = time.unique_consecutive(return_inverse=True, return_counts=True)
    log_at_risk = risk.logcumsumexp(0)[sizes.cumsum(0) - 1]
    risk, moment = risk[event], moment[event]
    deaths = moment.bincount(minlength=len(sizes))
    # Efron: the l-th of d tied deaths faces the risk set less l / d of the tied deaths' hazard.
    earlier = torch.arange(len(moment), device=risk.device) - (deaths.cumsum(0) - deaths)[moment]
    shares = (risk - log_at_risk[moment]).exp()
    tied_share = torch.zeros_like(log_at_risk).index_add(0, moment, shares)[moment]
    log_faced = log_at_risk[moment] + torch.log1p(-tied_share * earlier / deaths[moment])
    return ((log_faced - risk).sum() / len(time)).to(dtype)
