"""What the supervisors of one node share: its memory, its GPUs, its clock and its deadline."""
