"""Guard any command, as a block under `stages` describes it.

stage    the `Stage`: counts, joins and checks whole outputs
batch    runs one range or file, and decides what came of it
runner   runs one of the block's commands, in an attempt or outside one
launch   one start of a command: its `script`, its private `copies`, and the checks afterwards
watch    follows a command while it runs, and `hidden` reads its log for failures
outputs  whether outputs are blank, short of events, or whole despite a crash
"""
