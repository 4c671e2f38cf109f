"""The CAR loss (eq. 5) and the Cox loss."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from wsi_core import InputError
from wsi_graphs import DGLGraph, Edges

_BLOCK = 256


def car_loss(u: Tensor, graph: DGLGraph | Edges) -> Tensor:
    """The mean binary cross-entropy between sigmoid(U Uᵀ) and the graph's weighted adjacency.

    `u` is (n, d). Exact, with no n × n matrix: the loss is (Σ softplus(U Uᵀ) − Σ U · AU) / n².
    """
    u = u.to(torch.promote_types(u.dtype, torch.float32))
    with torch.autocast(u.device.type, enabled=False):
        on_edges = (u * (Edges.of(graph, u.device) @ u)).sum()
        needs_gradient = u.requires_grad and torch.is_grad_enabled()
        return (_SoftplusOfGram.apply(u, needs_gradient) - on_edges) / len(u) ** 2


class _SoftplusOfGram(torch.autograd.Function):
    """Σ softplus(U Uᵀ), with its gradient 2 sigmoid(U Uᵀ) U, in one pass over the upper blocks."""

    @staticmethod
    def forward(ctx: Any, u: Tensor, needs_gradient: bool) -> Tensor:
        total, gradient = u.new_zeros(()), torch.zeros_like(u)
        for start in range(0, len(u), _BLOCK):
            stop = start + _BLOCK
            logits = u[start:stop] @ u[start:].T
            terms = functional.softplus(logits)
            total += terms[:, :_BLOCK].sum() + 2 * terms[:, _BLOCK:].sum()
            if needs_gradient:
                chances = logits.sigmoid_()
                gradient[start:stop].addmm_(chances, u[start:], alpha=2)
                gradient[stop:].addmm_(chances[:, _BLOCK:].T, u[start:stop], alpha=2)
        ctx.save_for_backward(gradient)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream * ctx.saved_tensors[0], None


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
