"""The remote code: every other file here is copied beside the weights, and runs where this package is not installed.

It may use only the public APIs of torch and of transformers 4.57 and later. `modeling_bert_blend.py` imports each
sibling itself, because some versions of transformers copy only direct imports.
"""
