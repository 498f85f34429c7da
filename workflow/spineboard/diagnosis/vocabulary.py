"""What a diagnosis holds, and what a user does about each kind of failure."""

from dataclasses import dataclass

_NEXT_STEPS = {
    "native_crash": "Rerun with `spineboard infer` or `convert`, which tests the events in flight.",
    "worker_crash": "Rerun with num_workers=0. If the crash stays, test the events in flight.",
    "worker_cuda_init": "Set num_workers=0: a forked loader worker cannot use CUDA.",
    "gpu_oom": "Rerun with a smaller batch, and check that no other process holds the GPU.",
    "host_oom": "Rerun with fewer loader workers, or ask for more memory.",
    "gpu_kernel_fault": "Rerun. If it recurs, CUDA_LAUNCH_BLOCKING=1 gives the true stack.",
    "node_fault": "Rerun on another node. If several nodes fail alike, check the set-up.",
    "storage_fault": "Check free space, quota and the mount, then rerun. Distrust the output.",
    "corrupt_input": "Retry once, since read errors can pass. Then remake or drop the input.",
    "python_exception": "Read the stack. `spineboard infer` or `convert` finds the event at fault.",
    "tool_error": "Read the end of the log. Any RUNNING lines have the commands, to try again.",
    "setup_error": "Mend the command, config or environment: every file will fail alike.",
    "scheduler_stop": "Run the same command again, with more time if the limit was reached.",
    "hang": "Rerun with num_workers=0. If it hangs again, test the events in flight.",
    "none": "The log shows no failure. Check the output's entry count all the same.",
}


@dataclass(frozen=True)
class Diagnosis:
    """What a log says went wrong. The blame `event` means "find out by experiment".

    Both stacks have the innermost frame first.
    """

    kind: str
    blame: str
    headline: str
    signature: str
    signal: str | None
    python_stack: list[str]
    native_frames: list[str]
    last_good_iteration: int | None
    entries_in_flight: list[int] | None


def next_step(diagnosis: Diagnosis) -> str:
    """One line of advice."""
    if diagnosis.kind == "native_crash" and diagnosis.blame == "none":
        return "It crashed while exiting. Keep the output if it reads back with every entry."
    return _NEXT_STEPS[diagnosis.kind]
