"""What a stage is, and the code that all stages share. It knows no tool.

The supervisor and the state use only this package. The stages themselves are in
`spineboard.stages`, which builds on it.

base         `Stage`: the interface, and the list of traits
added        `AddedStage`: the base class of a stage under the config's `stages`
probe        what `check` asks of any tool's environment
reproducer   what `quarantine export` and `reduce` ask of a stage
named_files  the files that a stage's settings name, found with `script_text` and `tables`
"""
