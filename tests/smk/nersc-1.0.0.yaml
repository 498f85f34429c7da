# Perlmutter: `snakemake --profile nersc`. Everything to edit is in this first block.
__variables__:
  cpu_account: dune
  gpu_account: dune
  # SPINE's QOS. `shared` takes one GPU; `regular`, `preempt` and `debug` take a node's four.
  gpu_qos: regular
  gpu_constraint: gpu # or "gpu&hbm80g"
  cpu_qos: regular
  # Wall times. A pack that runs out of time is submitted again. `preempt` needs 120 or more.
  gpu_minutes: 240
  cpu_minutes: 120
  # `files_per_job` in config.yaml outranks these.
  gpu_files_per_job: 200
  cpu_files_per_job: 1024

__use_yte__: true
__definitions__:
  - |
    def extra(minutes):
        # SIGURG is the one warning that reaches the supervisor without killing Snakemake.
        return f"'--licenses=scratch,cfs --signal=URG@{min(180, 5 * minutes)}'"

executor: slurm
# Jobs in the queue at once. The `debug` QOS allows 5.
jobs: '?5 if "debug" in (gpu_qos, cpu_qos) else 100'
# Submissions of one pack after its first: time limits, preemptions and bad nodes each use one.
retries: 8
keep-going: true
nolock: true
rerun-incomplete: true
scheduler: greedy
local-cores: 1
latency-wait: 60
# Slurm's own requeueing would hide a job from the controller, which resubmits it instead.
slurm-no-requeue: true
# The plugin's --wrap cannot quote every path.
slurm-pass-command-as-script: true
# The interval grows to 3 minutes while nothing ends. NERSC asks for few Slurm commands.
slurm-init-seconds-before-status-checks: 30

# A rule of your own gets a share of a CPU node.
default-resources:
  slurm_account: ?cpu_account
  qos: shared
  constraint: cpu
  runtime: 30
  # Zero sends no --mem. NERSC gives memory by CPU, and refuses a shared GPU job that asks for more.
  mem_mb: 0

set-resources:
  convert:
    files_per_job: ?cpu_files_per_job
    qos: ?cpu_qos
    runtime: ?cpu_minutes
    nodes: 1
    cpus_per_task: '?64 if cpu_qos == "shared" else 256'
    slurm_extra: ?extra(cpu_minutes)
  infer:
    files_per_job: ?gpu_files_per_job
    slurm_account: ?gpu_account
    qos: ?gpu_qos
    constraint: ?repr(gpu_constraint)
    runtime: ?gpu_minutes
    nodes: 1
    gpu: '?1 if gpu_qos == "shared" else 4'
    cpus_per_task: '?32 if gpu_qos == "shared" else 128'
    slurm_extra: ?extra(gpu_minutes)
