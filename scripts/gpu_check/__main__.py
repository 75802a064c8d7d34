"""Checks the CUDA back end on this machine's GPUs; `make gpu-check` starts it, and docs/gpu.md describes it.

It needs Python's standard library alone. A failed step does not stop the rest.
"""

from __future__ import annotations

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from journal import FAILED, PASSED, Journal, Result
from steps import STEPS, Machine, Step, build

SWITCHES = (
    "--no-graph",
    "--no-fused-engines",
    "--no-engine-timing",
    "--plain-kernels=maps",
    "--plain-kernels=pools",
    "--no-fuse",
    "--no-nccl",
)
ALL_SWITCHES = (*(switch for switch in SWITCHES if "plain" not in switch), "--plain-kernels=all")


def attempt(step: Step, machine: Machine, switches: tuple[str, ...]) -> Result:
    return step.check(machine, machine.journal.runner(step.name, step.log, step.seconds, switches), switches)


def find_cure(step: Step, machine: Machine) -> tuple[str, ...]:
    trials = [*((switch,) for switch in SWITCHES), ALL_SWITCHES]
    if step.is_alone:
        return next((trial for trial in trials if attempt(step, machine, trial).verdict == PASSED), ())
    with ThreadPoolExecutor(max(1, machine.cores // 2)) as pool:
        results = list(pool.map(lambda trial: attempt(step, machine, trial), trials))
    return next((trial for trial, result in zip(trials, results) if result.verdict == PASSED), ())


def run_step(step: Step, machine: Machine, cures: tuple[str, ...]) -> tuple[str, ...]:
    """Gives the switches that cure it, where it fails."""
    result = attempt(step, machine, cures)
    machine.journal.record(f"{step.name} ({' '.join(cures)})" if cures else step.name, result)
    if result.verdict != FAILED or not result.may_be_cured:
        return ()
    cure = find_cure(step, machine)
    late = "" if machine.journal.seconds_left() > 0 else " in the time that was left"
    machine.journal.note(
        f"{step.name}: " + (f"cured by {' '.join(cure)}" if cure else f"no switch cures it{late}")
    )
    return cure


def merged(cures: list[tuple[str, ...]]) -> tuple[str, ...]:
    switches = sorted({switch for cure in cures for switch in cure})
    plain = [switch for switch in switches if "plain" in switch]
    return (
        *(switch for switch in switches if switch not in plain),
        *(plain if len(plain) < 2 else ["--plain-kernels=all"]),
    )


def main() -> int:
    os.chdir(Path(__file__).resolve().parents[2])
    known = [step.name for step in STEPS]
    names = os.environ.get("STEPS", "").replace(",", " ").lower().split() or known
    if unknown := [name for name in names if name not in known]:
        print(f"gpu-check has no step {unknown[0]}; STEPS takes some of: {' '.join(known)}", file=sys.stderr)
        return 2
    folder = os.environ.get("BUILD") or "build"
    journal = Journal(Path(os.environ.get("LOGS") or f"{folder}/gpu-check"), {step.log for step in STEPS})
    machine = Machine(journal, Path(f"{folder}-gpu"), bool(os.environ.get("REHEARSAL")))
    if machine.is_rehearsal:
        journal.note("A rehearsal on stand-ins: no GPU is used, and no figure below means anything.")
    journal.record("build", build(machine, journal.runner("build", "build", journal.seconds_left(), ())))
    if not journal.has_failures:
        chosen = [step for step in STEPS if step.name in names]
        with ThreadPoolExecutor(max(1, machine.cores // 2)) as pool:
            cures = list(
                pool.map(lambda step: run_step(step, machine, ()), [s for s in chosen if not s.is_alone])
            )
        for step in (step for step in chosen if step.is_alone):
            cures.append(run_step(step, machine, merged(cures) if step.takes_switches else ()))
    journal.note(f"The logs are in {journal.folder}.")
    return int(journal.has_failures)


if __name__ == "__main__":
    sys.exit(main())
