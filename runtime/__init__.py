"""The engine: it runs workflows and keeps them in a store. It imports no other folder.

`core.Runtime` is the way in. A command joins the `pump`, which hands it to its handler, commits what
all handlers wrote as one batch, and only then lets anything be seen.
"""
