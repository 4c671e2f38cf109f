"""How well a score ranks patients: Harrell's and Uno's C, and the time-dependent AUC.

Each is a weighted share of pairs, so that one pass serves a thousand bootstrap resamples at once.
A tied score counts a half. An event ranks before a censoring at the same time, and two events at
one time are not compared. Patients are compared only within their stratum.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from wsi_cohort.stats.bootstrap import Weights


class Ranking:
    """A score against outcomes. Every method takes weights (patients, resamples)."""

    def __init__(
        self, time: ArrayLike, event: ArrayLike, score: ArrayLike, strata: ArrayLike | None = None
    ) -> None:
        self.time, self.score = np.asarray(time, float), np.asarray(score, float)
        self.event = np.asarray(event, bool)
        if not (np.isfinite(self.time).all() and np.isfinite(self.score).all()):
            raise ValueError("times and scores must be finite numbers")
        codes = (
            np.zeros(len(self.time), int) if strata is None else pd.factorize(np.asarray(strata))[0]
        )
        # The latest first, and among equal times the censored first.
        order = np.lexsort((self.event, -self.time, codes))
        self._strata = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)

    def harrell(self, weights: Weights) -> NDArray[np.float64]:
        return self._concordance(weights, weights)

    def uno(self, weights: Weights, horizon: float = np.inf) -> NDArray[np.float64]:
        """Over events before `horizon`, each weighted by 1 / P(not yet censored)²."""
        before = (self.time < horizon)[:, None]
        return self._concordance(weights, weights * before * self._inverse_uncensored(weights) ** 2)

    def auc(self, weights: Weights, horizon: float) -> NDArray[np.float64]:
        """Patients with the event by `horizon`, against those who are still free of it after."""
        cases = (
            weights
            * self._inverse_uncensored(weights)
            * (self.event & (self.time <= horizon))[:, None]
        )
        controls = weights * (self.time > horizon)[:, None]
        credit = pairs = np.zeros(weights.shape[1])
        for rows in self._strata:
            rows = rows[np.argsort(self.score[rows])]
            starts = np.unique(self.score[rows], return_index=True)[1]
            case, control = (np.add.reduceat(group[rows], starts) for group in (cases, controls))
            credit = credit + (case * (control.cumsum(0) - control / 2)).sum(0)
            pairs = pairs + case.sum(0) * control.sum(0)
        return _share(credit, pairs)

    def _concordance(self, weights: Weights, as_case: Weights) -> NDArray[np.float64]:
        """Going back in time, a Fenwick tree over scores holds the weight of those who lived on."""
        credit, pairs = np.zeros((2, weights.shape[1]))
        for rows in self._strata:
            scores, ranks = np.unique(self.score[rows], return_inverse=True)
            tree, at_rank = np.zeros((2, len(scores) + 1, weights.shape[1]))
            outlived = np.zeros(weights.shape[1])
            waiting: list[tuple[int, int]] = []
            for row, rank, time, event in zip(
                rows, ranks.tolist(), self.time[rows], self.event[rows], strict=True
            ):
                # Events at one time wait together, so that they are not compared with each other.
                if waiting and not (self.event[waiting[0][0]] and self.time[waiting[0][0]] == time):
                    for earlier, its_rank in waiting:
                        tree[_covering(its_rank + 1, len(scores))] += weights[earlier]
                        at_rank[its_rank] += weights[earlier]
                        outlived += weights[earlier]
                    waiting = []
                if event:
                    credit += as_case[row] * (tree[_below(rank)].sum(0) + at_rank[rank] / 2)
                    pairs += as_case[row] * outlived
                waiting.append((row, rank))
        return _share(credit, pairs)

    def _inverse_uncensored(self, weights: Weights) -> Weights:
        """1 over the Kaplan-Meier curve of censoring at each patient's time; 0 once that is 0."""
        order = np.argsort(self.time)
        _, starts, moment = np.unique(self.time[order], return_index=True, return_inverse=True)
        leaving = np.add.reduceat(weights[order], starts)
        censored = np.add.reduceat((weights * ~self.event[:, None])[order], starts)
        staying = weights.sum(0) - leaving.cumsum(0)
        uncensored = np.cumprod(1 - np.nan_to_num(_share(censored, staying + censored)), axis=0)
        return np.nan_to_num(_share(np.ones_like(uncensored), uncensored))[
            moment[np.argsort(order)]
        ]


def _below(rank: int) -> list[int]:
    nodes = []
    while rank:
        nodes.append(rank)
        rank &= rank - 1
    return nodes


def _covering(node: int, size: int) -> list[int]:
    nodes = []
    while node <= size:
        nodes.append(node)
        node += node & -node
    return nodes


def _share(part: NDArray[np.floating], whole: NDArray[np.floating]) -> NDArray[np.float64]:
    return np.divide(part, whole, out=np.full_like(part, np.nan), where=whole > 0)


def c_index(
    time: ArrayLike, event: ArrayLike, score: ArrayLike, fold: ArrayLike | None = None
) -> float | None:
    """Harrell's C, or None if no two patients can be compared.

    With `fold`, only patients of one fold are, since each fold's scores come from another model.
    """
    ranking = Ranking(time, event, score, fold)
    value = float(ranking.harrell(np.ones((len(ranking.time), 1)))[0])
    return None if np.isnan(value) else value
