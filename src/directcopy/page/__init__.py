"""The labelling page: a local server, and the front end in `static/`.

A person's work goes one way. `edits` (from the page) and `table_file` (from a spreadsheet) fill a `draft`,
`project` adds that to the `log`, and the `record` is what the log adds up to. The tables, the classifier and
the brush all read the record. `catalog` knows the images by their content.
"""
