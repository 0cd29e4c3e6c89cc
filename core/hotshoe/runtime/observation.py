"""Sums up what a call runs, over all its regions and the iterations of its loops."""

from __future__ import annotations

from typing import Any

from hotshoe.planning.plan import Summary
from hotshoe.runtime.prepared_plans import PreparedPlan


class Observation:
    def __init__(self) -> None:
        self.plans: dict[PreparedPlan, Summary] = {}
        """Each plan in the order of first use, with its first shapes and all its FLOPs."""

    def __call__(self, prepared: PreparedPlan, inputs: Any, count: int, _times: Any) -> None:
        new = prepared.plan.summary_for(inputs, count)
        if old := self.plans.get(prepared):
            partitions = zip(old.partitions, new.partitions, strict=True)
            new = old._replace(
                partitions=[(*a[:2], a[2] + b[2]) for a, b in partitions],
                work=[(*a[:3], a[3] + b[3]) for a, b in zip(old.work, new.work, strict=True)],
            )
        self.plans[prepared] = new

    def summary(self) -> Summary:
        every = [*self.plans.values()]
        return every[-1]._replace(
            steps=[item for each in every for item in each.steps],
            partitions=[item for each in every for item in each.partitions],
            declined=[item for each in every for item in each.declined],
            work=[item for each in every for item in each.work],
            is_quantized=any(each.is_quantized for each in every),
        )
