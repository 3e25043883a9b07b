"""Benchmark options, measurements and their targets, and the formatting of the results table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    orch: Path
    run_count: int
    idle_seconds: int
    # Stores installed peers and embeddings between runs.
    cache_directory: Path
    # Maps a peer's name to a program to use instead of installing that peer.
    peer_overrides: dict[str, Path]
    collection_directory: Path | None
    lancedb_script: Path | None


class BenchmarkSkipped(Exception):
    """The remainder of a benchmark requires an option or a program that is missing."""


@dataclass(frozen=True)
class Target:
    description: str
    is_met: Callable[["Measurement"], bool]


@dataclass(frozen=True)
class Measurement:
    """One line of the results table. Durations are stored in seconds, regardless of `unit`."""

    label: str
    value: float
    reference: tuple[str, float] | None = None
    target: Target | None = None
    unit: str = "ms"

    @property
    def ratio(self) -> float:
        assert self.reference
        return self.value / self.reference[1]

    @property
    def misses_target(self) -> bool:
        return self.target is not None and not self.target.is_met(self)

    def to_display_unit(self, value: float) -> float:
        return value * 1000 if self.unit == "ms" else value

    def format_value(self, value: float) -> str:
        number = self.to_display_unit(value)
        return f"{number:,.0f} {self.unit}" if number >= 100 else f"{number:.3g} {self.unit}"

    def __str__(self) -> str:
        reference_name = reference_value = ratio = target = met = ""
        if self.reference:
            reference_name = self.reference[0]
            reference_value = self.format_value(self.reference[1])
            ratio = f"{self.ratio:.2f}"
        if self.target:
            target = self.target.description
            met = "NO" if self.misses_target else "yes"
        value = self.format_value(self.value)
        return format_row(self.label, value, reference_name, reference_value, ratio, target, met)


Benchmark = Callable[[Options], Iterable[Measurement]]


def format_row(
    label: str,
    value: str,
    reference_name: str,
    reference_value: str,
    ratio: str,
    target: str,
    met: str,
) -> str:
    reference = f"{reference_name:<24}{reference_value:>11}"
    return f"  {label:<52}{value:>11}  {reference}{ratio:>7}  {target:<16}{met}".rstrip()


TABLE_HEADER = format_row("", "orch", "reference", "", "ratio", "target", "met")


def expect_at_most(bound: float) -> Target:
    """`bound` is in the measurement's display unit."""
    return Target(
        f"at most {bound:g}",
        lambda measurement: measurement.to_display_unit(measurement.value) <= bound,
    )


def expect_at_least(bound: float) -> Target:
    """`bound` is in the measurement's display unit."""
    return Target(
        f"at least {bound:g}",
        lambda measurement: measurement.to_display_unit(measurement.value) >= bound,
    )


def expect_ratio_within(max_ratio: float) -> Target:
    return Target(f"within {max_ratio:g}x", lambda measurement: measurement.ratio <= max_ratio)


def expect_speedup(factor: float) -> Target:
    return Target(f"{factor:g}x as fast", lambda measurement: measurement.ratio * factor <= 1)
