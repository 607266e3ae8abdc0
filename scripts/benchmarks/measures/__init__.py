"""The code that a cell runs. A cell goes stale when a definition here that it reaches is changed.

Import the package inside functions, and only its public names: a cell's process picks the commit to import it from.
"""
