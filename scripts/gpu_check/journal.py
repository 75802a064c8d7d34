"""Runs commands against one deadline, and writes every line and result down as soon as it is known."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

PASSED, FAILED, SKIPPED = "passed", "FAILED", "skipped"
TOTAL_SECONDS = 470
NOT_FOUND, OUT_OF_TIME, NOT_STARTED = 127, 124, 125


@dataclass
class Result:
    verdict: str
    detail: str
    skipped: list[str] = field(default_factory=list)  # what it could not test, though the rest was
    may_be_cured: bool = True


@dataclass
class Output:
    status: int
    lines: list[str]

    def failure(self) -> Result:
        if self.status == NOT_STARTED:
            return Result(SKIPPED, "no time was left; run it alone with STEPS=")
        last = next((line for line in reversed(self.lines) if line.strip()), "no output")
        reason = "out of time, after" if self.status == OUT_OF_TIME else f"status {self.status}"
        return Result(FAILED, f"{reason}: {last}")


class Journal:
    def __init__(self, folder: Path, logs: set[str]) -> None:
        self.folder = folder
        self.has_failures = False
        self.start = time.monotonic()
        self.total_seconds = float(os.environ.get("SECONDS_IN_ALL") or TOTAL_SECONDS)
        self.lock = threading.Lock()
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("summary.txt", "build.log", *(f"{log}.log" for log in logs)):
            (folder / name).unlink(missing_ok=True)

    def seconds_left(self) -> float:
        return self.total_seconds - (time.monotonic() - self.start)

    def append(self, name: str, line: str) -> None:
        with self.lock, (self.folder / name).open("a") as file:
            print(line, file=file)

    def note(self, line: str) -> None:
        print(line, flush=True)
        self.append("summary.txt", line)

    def record(self, name: str, result: Result) -> None:
        self.has_failures |= result.verdict == FAILED
        stamp = f"{time.monotonic() - self.start:4.0f} s"
        for verdict, detail in [
            (result.verdict, result.detail),
            *((SKIPPED, line) for line in result.skipped),
        ]:
            self.note(f"{stamp}  {verdict:8}{name}: {detail}")

    def runner(self, step: str, log: str, seconds: float, switches: tuple[str, ...]) -> Runner:
        deadline = time.monotonic() + min(seconds * self.total_seconds / TOTAL_SECONDS, self.seconds_left())
        return Runner(self, f"{log}.log", " ".join([step, *switches]), deadline)


@dataclass
class Runner:
    """The commands of one attempt at a step. Attempts may share a log, so each line bears the tag."""

    journal: Journal
    log: str
    tag: str
    deadline: float

    def __call__(self, *command: object, **environment: str) -> Output:
        words = [str(word) for word in command]
        if self.deadline - time.monotonic() < 1:
            return Output(NOT_STARTED, [])
        self.journal.append(self.log, f"[{self.tag}] $ {shlex.join(words)}")
        try:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                env={**os.environ, **environment},
                start_new_session=True,
            )
        except FileNotFoundError:
            return Output(NOT_FOUND, [f"{words[0]} is not on PATH"])
        lines: list[str] = []

        def copy_lines() -> None:
            for line in process.stdout or ():
                lines.append(line.rstrip())
                self.journal.append(self.log, f"[{self.tag}] {lines[-1]}")

        # A process that hangs in the driver may outlive SIGKILL, so nothing waits for it to end.
        reader = threading.Thread(target=copy_lines, daemon=True)
        reader.start()
        try:
            status = process.wait(self.deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            status = OUT_OF_TIME
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        reader.join(2)
        return Output(status, lines)
