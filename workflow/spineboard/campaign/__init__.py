"""A campaign's files: which there are, where their products go, and what is left to do.

`inputs` finds the files, `graph` orders the stages, and `layout` gives each file's paths at each.
`file_status` says where one file stands, `waits` whether it is held, and `backlog` sorts them all
into a run's work.
"""
