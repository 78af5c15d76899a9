"""A profile's figures, what they suggest, and their forms: text and a plot."""

from pathlib import Path

from matplotlib.figure import Figure
from pydantic import BaseModel, computed_field

from uvlp.display import duration
from uvlp.profiling.phases import PHASES

# A phase that is not arithmetic is the bottleneck above this share of an update.
_OVERHEADS = {
    "data wait": (0.05, "raise --data.workers, or put the store on a faster disk"),
    "communication": (0.15, "use zero1, which reduces once an update, or raise --train.batch"),
    "optimizer": (0.15, "raise --train.batch, and do not offload the optimizer"),
}


class Report(BaseModel):
    device: str
    ranks: int
    precision: str
    zero_stage: int
    batch: int
    micro_batch: int
    made_up_data: bool
    samples_per_s: float
    gflop_per_sample: float
    matmul_gflop_per_s: float  # over all ranks
    peak_gib: float  # of the rank that needs most
    activation_gib_per_image: float
    largest_micro_batch: int | None
    phases: dict[str, dict[str, float]]  # seconds an update: text, image and update, then phase
    busy_seconds_by_rank: list[float]  # an update, less communication
    run_steps: int | None  # None where it would be counted in epochs of made-up data
    run_seconds: float | None
    trace: str
    plot: str

    def seconds(self, phase: str) -> float:
        return sum(column[phase] for column in self.phases.values())

    def share(self, phase: str) -> float:
        return self.seconds(phase) / sum(map(self.seconds, PHASES))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mfu(self) -> float:
        return self.samples_per_s * self.gflop_per_sample / self.matmul_gflop_per_s

    @computed_field  # type: ignore[prop-decorator]
    @property
    def slowest_rank(self) -> int:
        return self.busy_seconds_by_rank.index(max(self.busy_seconds_by_rank))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def bottleneck(self) -> str:
        """The backward pass belongs to both encoders, so it is never named by itself."""
        over = [phase for phase, (limit, _) in _OVERHEADS.items() if self.share(phase) > limit]
        return max(over or ["vision", "fusion", "losses"], key=self.share)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def advice(self) -> str:
        if max(self.busy_seconds_by_rank) > 1.25 * min(self.busy_seconds_by_rank):
            return f"the others wait for rank {self.slowest_rank}; check its device and its disk"
        if self.bottleneck in _OVERHEADS:
            return _OVERHEADS[self.bottleneck][1]
        if self.mfu < 0.3 and self.micro_batch < self.batch // self.ranks:
            return "the device is far from busy; raise --train.micro-batch (see --find-micro-batch)"
        return {
            "vision": "for less work, raise --model.frozen-blocks or take a smaller --model.vision",
            "fusion": "for less work, lower --data.expressions or take a smaller --model.fusion",
            "losses": "for less work, take a --model.fusion with a smaller vocabulary",
        }[self.bottleneck]

    def text(self) -> str:
        data = "made-up data" if self.made_up_data else "your data"
        lines = [
            f"{self.ranks} x {self.device}, ZeRO-{self.zero_stage} in {self.precision}, {data}, "
            f"batches of {self.batch} in micro-batches of {self.micro_batch}",
            f"Speed     {self.samples_per_s:.4g} samples/s "
            f"at {self.gflop_per_sample:.4g} GFLOP each: "
            f"{self.mfu:.0%} of a measured {self.matmul_gflop_per_s:,.0f} GFLOP/s",
            f"Memory    {self.peak_gib:.2f} GiB at the peak; "
            f"activations take {1024 * self.activation_gib_per_image:,.1f} MiB an image",
            f"Full run  about {duration(self.run_seconds)} for {self.run_steps:,} steps"
            if self.run_seconds
            else "Full run  depends on your data; give --images and --text, or --train.steps",
            "",
            f"{'ms an update':14}{''.join(f'{name:>10}' for name in self.phases)}{'share':>8}",
            *(
                f"{phase:14}"
                + "".join(f"{1000 * times[phase]:10,.1f}" for times in self.phases.values())
                + f"{self.share(phase):8.1%}"
                for phase in PHASES
            ),
            "",
            f"Bottleneck: {self.bottleneck}; {self.advice}.",
        ]
        if self.ranks > 1:
            slowest, fastest = max(self.busy_seconds_by_rank), min(self.busy_seconds_by_rank)
            lines.append(
                f"Slowest rank: {self.slowest_rank}, "
                f"{slowest / fastest - 1:.0%} behind the fastest."
            )
        if self.largest_micro_batch is not None:
            lines.append(
                f"Largest micro-batch that fits: {self.largest_micro_batch}."
                if self.largest_micro_batch
                else "No micro-batch fits; try --model.recompute, or zero2_offload."
            )
        return "\n".join([*lines, f"Trace: {self.trace}  Plot: {self.plot}"])

    def draw(self, path: Path) -> None:
        figure = Figure(figsize=(7, 3.4), dpi=120, layout="constrained")
        axes, left = figure.subplots(), [0.0] * len(PHASES)
        for name, times in self.phases.items():
            widths = [1000 * times[phase] for phase in PHASES]
            label = "once an update" if name == "update" else f"{name} micro-batches"
            bars = axes.barh(PHASES, widths, left=left, label=label)
            left = [start + width for start, width in zip(left, widths, strict=True)]
        axes.bar_label(bars, [f"{self.share(phase):.0%}" for phase in PHASES], padding=3)
        axes.set(xlabel="ms an update", xlim=(0, 1.12 * max(left)))
        axes.set_title(
            f"{self.samples_per_s:.4g} samples/s on {self.ranks} x {self.device}", parse_math=False
        )
        axes.invert_yaxis()
        axes.legend(frameon=False)
        figure.savefig(path)
