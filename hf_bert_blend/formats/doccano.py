"""doccano's JSON exports. Its CSV, which joins labels with `#`, is read as any other."""

from dataclasses import replace

from .table import Table


def labelled(table: Table) -> Table | None:
    """The label is a list even in a project that allows only one. Early releases call the text `data`."""
    names = set(table.columns)
    is_export = {"id", "label"} <= names and ("Comments" in names or names <= {"id", "text", "data", "label"})
    if not is_export or not any(isinstance(table.row(record)["label"], list) for record in table.sample):
        return None
    return replace(table, lists_choices=True, notes=["Labels as doccano exports them.", *table.notes])
