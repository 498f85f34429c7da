"""A campaign's files: which there are, where their products go, and what is left to do.

`inputs` finds the files and `layout` gives their paths. `file_status` says where one file stands,
`waits` whether it is held, and `backlog` sorts them all into a run's work.
"""
