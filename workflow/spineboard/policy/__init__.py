"""What to run next, decided from the journal. Nothing here knows a tool, a file or a clock.

Start with `decide.decide`, which lists the steps. The modules, from the bottom up:

- `plans`: what the policy can answer. A stage needs only these.
- `statistics`: the bound on convicting an innocent event by chance.
- `facts`, with `batch_size` and `evidence`: what is known about a file.
- `verdicts`: how much an event's failures weigh.
- `strategy`: the planners. `ranges` is flow2supera's, and `batches` with its `trials` is SPINE's.
- `history`: folds the journal's records into the facts.
- `loading`: checks that turning the loader's workers off has not changed any result.
"""
