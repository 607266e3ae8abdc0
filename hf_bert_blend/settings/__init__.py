"""Every job's options, each spelt once. `options.py` says how a function and a command follow from them."""
