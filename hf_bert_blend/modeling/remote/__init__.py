"""The remote code: every other file here is copied beside the weights, and runs where this package is not installed.

It needs only torch, and transformers 4.57 or later. `modeling_bert_blend.py` imports each
sibling itself, because some versions of transformers copy only direct imports.
"""
