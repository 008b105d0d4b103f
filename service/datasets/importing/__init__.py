"""Imports a dataset's files from the operator's folders and buckets, in child processes.

steps.py      the entry points: list the files, and then read them
patterns.py   matches paths against a glob
sources.py    what a listed file is, and the errors that both kinds of source raise
folders.py    lists and opens files on this machine, without following a link out of the roots
buckets.py    lists and downloads objects
"""
