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
  # The most nodes of one job. It asks for fewer when there is too little work for them.
  # `regular` charges half from 128 GPU nodes up, and `shared` has only one.
  gpu_nodes: 1
  cpu_nodes: 1
  # `auto` fits the packs to the wall time. `files_per_job` in config.yaml outranks these.
  gpu_files_per_job: auto
  cpu_files_per_job: auto

__use_yte__: true
__definitions__:
  - |
    def extra(minutes):
        # A job stops ahead of its deadline by itself. SIGURG, which disturbs nothing else, warns
        # it of a limit that is shortened while it runs.
        return f"'--licenses=scratch,cfs --signal=URG@{min(180, 5 * int(minutes))}'"

# The official Slurm executor, made to outlast outages.
executor: spineboard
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
spineboard-no-requeue: true
# The interval grows to 3 minutes while nothing ends. NERSC asks for few Slurm commands.
spineboard-init-seconds-before-status-checks: 30
spineboard-delete-logfiles-older-than: 30

# A rule of your own gets a share of a CPU node.
default-resources:
  slurm_account: ?cpu_account
  qos: shared
  constraint: cpu
  runtime: 30
  # Zero sends no --mem. NERSC gives memory by CPU, and refuses a shared GPU job that asks for more.
  mem_mb: 0
  disk_mb: 0

# These are for each node of a job. `charged_minutes` is the least that a job is charged for.
set-resources:
  convert:
    files_per_job: ?cpu_files_per_job
    qos: ?cpu_qos
    runtime: ?cpu_minutes
    nodes: 1
    most_nodes: '?1 if cpu_qos == "shared" else cpu_nodes'
    charged_minutes: '?120 if cpu_qos == "preempt" else 0'
    cpus_per_task: '?64 if cpu_qos == "shared" else 256'
    slurm_extra: ?extra(cpu_minutes)
  infer:
    files_per_job: ?gpu_files_per_job
    slurm_account: ?gpu_account
    qos: ?gpu_qos
    constraint: ?repr(gpu_constraint)
    runtime: ?gpu_minutes
    nodes: 1
    most_nodes: '?1 if gpu_qos == "shared" else gpu_nodes'
    charged_minutes: '?120 if gpu_qos == "preempt" else 0'
    gpu: '?1 if gpu_qos == "shared" else 4'
    cpus_per_task: '?32 if gpu_qos == "shared" else 128'
    slurm_extra: ?extra(gpu_minutes)
